"""Trials: subjects are found, run in a worker on the user's images, and sent through the gate."""
