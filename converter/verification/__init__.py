"""Stage 7: run the result, and judge it against the original."""
