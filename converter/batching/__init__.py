"""Many conversions from one file, each in a process of its own, and only where needed."""
