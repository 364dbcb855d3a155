"""Stage 3: float-to-float changes that make a model easier to round."""
