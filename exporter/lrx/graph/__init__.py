"""Reading, analysing, editing and writing ONNX graphs."""
