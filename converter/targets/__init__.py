"""The runtimes that a file can be written for."""
