"""Stage 2: stream data through the float model, into statistics of fixed size."""
