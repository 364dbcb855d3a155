"""Stage 5: choose scales, round weights and correct biases."""
