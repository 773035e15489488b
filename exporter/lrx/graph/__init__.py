"""ONNX files, the graphsurgeon round trip, and the layers that a graph holds."""
