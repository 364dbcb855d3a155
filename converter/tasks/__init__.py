"""What a model's outputs mean, and how far apart two models' are."""
