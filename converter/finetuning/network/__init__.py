"""The network that is trained: the graph, its parameters and a plan's fake quantization."""
