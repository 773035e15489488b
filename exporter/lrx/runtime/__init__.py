"""Sessions, devices and buffers. The only importer of onnxruntime."""
