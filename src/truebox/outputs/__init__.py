"""The one guard for everything that truebox writes for the user. docs/outputs.md gives its rule."""
