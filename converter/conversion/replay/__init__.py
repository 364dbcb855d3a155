"""The plan as a file, and what a replay takes from it."""
