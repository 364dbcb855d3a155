"""The samples that changed most, with a view of both models' answers for each task."""
