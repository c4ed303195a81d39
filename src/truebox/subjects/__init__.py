"""From what a user writes, such as `model.onnx@openvino`, to something that yields detections. It proves nothing."""
