"""The conventions of PyTorch, Keras, ONNX and others. No framework is imported."""
