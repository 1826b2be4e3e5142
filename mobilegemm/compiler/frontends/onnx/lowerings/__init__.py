"""What each ONNX operator means, in terms of `compiler/operators`."""
