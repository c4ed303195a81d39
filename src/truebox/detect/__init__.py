"""Finding objects: the `run` job and the library's detector."""
