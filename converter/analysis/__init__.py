"""Measuring models: their scores, their layers side by side, and what they hold."""
