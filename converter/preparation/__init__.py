"""Stage 1: bring any float model into the one form that the later stages expect."""
