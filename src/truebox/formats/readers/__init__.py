"""A reader for each format of saved results. `formats.saved` holds their registry."""
