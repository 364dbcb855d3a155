"""Scoring and timing models side by side."""
