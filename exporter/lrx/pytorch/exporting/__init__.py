"""From a loaded module to a verified ONNX graph."""
