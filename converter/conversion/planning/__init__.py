"""Giving each layer a format and a reason."""
