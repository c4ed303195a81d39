"""The comparison of two subjects' detections. It runs nothing."""
