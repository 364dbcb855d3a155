"""Stage 6: the order in which passes carry out a plan."""
