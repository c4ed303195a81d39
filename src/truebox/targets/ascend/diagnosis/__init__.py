"""`aipp make` and `aipp check`."""
