"""What a model holds, and what a runtime would make of it, read without running it."""
