"""Running an ONNX graph in PyTorch, node by node."""
