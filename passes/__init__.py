"""Graph rewrites. A pass reads no file, runs no model and decides nothing."""
