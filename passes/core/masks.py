"""The values of an attention mask, which keeps a Softmax from looking at some tokens."""

MASK_LEVEL = -9000.0
"""A score at or below this is masked. Exporters use -10,000 or less, which a narrow type may round
up a little."""

DEEP_MASK = -1e9
"""No signal is as low, and adding it to a float32 score equals writing it in the score's place."""

LOWEST_MASK = -1e30
"""Where float32's lowest masks a whole row, ONNX Runtime's Attention gives zeros, and Softmax the
mean. With this one they agree."""

MASK_DEPTH, HALF_MASK_DEPTH = 1000, 10_000
"""How far below zero a mask is put, so that integers, or fp16, can hold it beside the scores."""
