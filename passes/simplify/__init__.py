"""Passes that bring a float graph into the one form that later stages expect."""
