"""Turning a framework's model into an ONNX file that takes raw pixels or tokens."""
