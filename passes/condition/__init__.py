"""Passes that change a float graph's constants, so that it quantizes better."""
