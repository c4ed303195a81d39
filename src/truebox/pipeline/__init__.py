"""Running: sources in, detections out."""
