"""A tiny RT-DETR and the generated scenes that it was trained on. `scripts/train_demo.py` makes the model."""

from pathlib import Path

MODEL = Path(__file__).with_name("detector.onnx")
