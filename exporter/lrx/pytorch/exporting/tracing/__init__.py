"""Running PyTorch's ONNX exporters."""
