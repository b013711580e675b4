"""What the ONNX and C exports share: traced formulas, and a model's inputs and outputs."""
