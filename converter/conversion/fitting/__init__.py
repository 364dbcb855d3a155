"""Choosing scales, rounding weights and correcting biases."""
