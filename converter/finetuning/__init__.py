"""Quantization-aware fine-tuning. Its sub-packages need torch."""
