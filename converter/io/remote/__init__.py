"""Files named by URL. Nothing here imports NumPy or onnx, nor fsspec before a URL is used."""
