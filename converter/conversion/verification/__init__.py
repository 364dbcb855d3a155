"""Running the result, and holding it to the original and to its target."""
