"""Other runtimes, each in a process of its own, so that one that aborts or hangs ends alone."""
