"""Each builtin operator, in terms of `operators/` or of the ONNX operator that does the same."""
