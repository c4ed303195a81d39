"""Builds for Ascend. ATC takes minutes, so whatever the CPU can show is shown there first."""
