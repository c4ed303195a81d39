"""AIPP, the pre-processing that Ascend chips do in front of a model: its file, its rules and its arithmetic."""
