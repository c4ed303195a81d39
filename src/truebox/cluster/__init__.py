"""A bundle on a Ray cluster."""
