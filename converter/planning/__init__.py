"""Stage 4: give each layer a format and a reason."""
