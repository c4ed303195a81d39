"""Kits: inputs and a script, for a device that cannot install truebox."""
