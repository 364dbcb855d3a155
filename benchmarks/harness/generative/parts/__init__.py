"""One module for each part of the benchmark. Its `tables` measures, and yields the results."""
