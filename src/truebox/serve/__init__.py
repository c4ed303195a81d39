"""A bundle behind HTTP: truebox's own server, and a repository for Triton."""
