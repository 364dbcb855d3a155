"""What runs inside the user's program, where it is loaded under another name.

That may be Python 3.8 with NumPy 1 and an old onnxruntime, so nothing here imports onnxq.
"""
