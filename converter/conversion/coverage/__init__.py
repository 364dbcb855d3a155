"""Where the samples of a conversion cannot stand for the use of the model."""
