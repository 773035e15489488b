"""PyTorch models become ONNX: `stages.py` has the steps. This is the only package that imports torch."""
