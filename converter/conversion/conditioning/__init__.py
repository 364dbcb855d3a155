"""Float-to-float changes that ease quantization: equalization, SmoothQuant and centering."""
