"""Models as ONNX graphs. Its modules need the `onnx` package."""
