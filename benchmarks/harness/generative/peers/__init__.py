"""Calls into other tools. Each module runs in its tool's environment, where onnxq is absent."""
