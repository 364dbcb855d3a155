"""Streaming data through the float model, into statistics of fixed size."""
