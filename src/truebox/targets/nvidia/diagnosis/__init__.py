"""Diagnosing a TensorRT engine, which cannot be looked into: it is built again, and again with each repair."""
