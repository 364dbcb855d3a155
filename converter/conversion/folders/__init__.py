"""Converting a folder: each graph in turn, judged by the words of the whole."""
