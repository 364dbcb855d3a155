"""Text that a decoder writes itself, which calibrates it almost as real text does."""

from collections.abc import Iterator

import numpy as np

from onnxq.generation.generator import Generator
from onnxq.generation.signature import Context
from onnxq.generation.windows import opening_of
from onnxq.io import progress
from onnxq.passes.core.graph import Array

# A step costs little more for so many rows than for one, since it mostly reads weights.
_ROWS_AT_ONCE = 24
# Tokenizers number the commonest tokens first.
_COMMON_TOKENS = 4096


def self_written(generator: Generator, count: int, length: int) -> Iterator[Array]:
    """Yield windows that start at a random token, and go on by the model's own probabilities."""
    chain, random = generator.chain, np.random.default_rng(0)
    tokenizer, spec = chain.tokenizer.backend, chain.decoders[0].tokens
    rows, opening = spec.fixed_batch or min(count, _ROWS_AT_ONCE), opening_of(tokenizer)
    common = min(_COMMON_TOKENS, tokenizer.get_vocab_size(), spec.table_size or _COMMON_TOKENS)
    steps = length - len(opening)
    context, tokens = Context(), np.zeros(0)
    total = -(-count // rows) * steps
    for step in progress.track(range(total), "Writing text to calibrate on", total):
        if step % steps == 0:
            starts = random.integers(common, size=(rows, 1))
            context, tokens = Context(), np.hstack([np.tile(opening, (rows, 1)), starts])
        context = generator.advance(context, tokens.astype(np.int64))
        # Gumbel's noise makes the highest score a draw from the softmax.
        scores = context.logits[:, -1].astype(np.float32)
        noise = np.log(random.standard_exponential(scores.shape, np.float32) + 1e-30)
        tokens = (scores - noise).argmax(1, keepdims=True)
        if step % steps == steps - 1:
            yield from context.tokens[:, None]
