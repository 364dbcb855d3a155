"""Bringing any float model into the one form that the later stages expect."""
