"""Running models on the CPU or a GPU. No other package imports onnxruntime."""
