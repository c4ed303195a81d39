"""Ascend's AIPP: its files, its arithmetic and the cameras that feed it."""
