"""Recording what a program feeds its ONNX Runtime sessions."""
