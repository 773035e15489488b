"""Checkpoint to module to ONNX. The only importer of torch."""
