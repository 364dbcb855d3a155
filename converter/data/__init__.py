"""Samples for a model: read from users' files and arrays, or made up from a seed."""
