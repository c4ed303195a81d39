"""ONNX graphs: reading, describing and rewriting them. Knows no runtime."""
