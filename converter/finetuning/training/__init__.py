"""The training loop, and what it needs: batches, losses, processes and feedback."""
