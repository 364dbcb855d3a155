"""`export --cache`: a model that generates, as a folder of graphs with a key/value cache."""
