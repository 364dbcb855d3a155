"""Generative models: their folders, and running their graphs as a runtime does."""
