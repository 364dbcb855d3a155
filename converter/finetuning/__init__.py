"""Quantisation-aware fine-tuning. Its sub-packages need torch."""
