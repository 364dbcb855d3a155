"""What the benchmark of language models and speech is made of."""
