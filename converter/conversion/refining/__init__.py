"""From a candidate to a better one, by running it."""
