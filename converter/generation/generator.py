"""A folder's graphs, run together as a runtime runs them: a prompt, and then cached steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np

from onnxq.data.batches import Batch
from onnxq.generation.chain import Chain
from onnxq.generation.recorder import Recorder
from onnxq.generation.signature import Context
from onnxq.passes.core.graph import Array, Feed
from onnxq.runtime.session import Session

TOKENS, SOURCE, REPLY = "input_ids", "source", "decoder_input_ids"
"""The keys of a prompt's feed: the first, or else an encoder's input and the original's reply."""
LOGITS, TEXT = "logits", "text"
# The last tokens of a text are fed one by one, so that a fault in the cache shows.
_CACHED_STEPS = 2
# A reply that has run into a loop is cut off so far past twice the original's length.
_FURTHER_TOKENS = 16


@dataclass(frozen=True, eq=False)
class Generator:
    chain: Chain
    sessions: Sequence[Session | Recorder]
    """One for each graph of the chain."""

    def run(self, batch: Batch) -> dict[str, Any]:
        """Return the logits along a text or the original's reply, and any transcript."""
        context = self.encode(batch.feed)
        if REPLY in batch.feed:
            return self._follow(context, batch.feed[REPLY][0].tolist())
        tokens, logits = batch.feed[TOKENS], []
        steps = _CACHED_STEPS * self.chain.decoders[-1].has_cache
        first = max(tokens.shape[1] - steps, 1) if self.chain.decoders[0].scores_every_token else 1
        for part in np.hsplit(tokens, range(first, tokens.shape[1])):
            logits.append((context := self.advance(context, part)).logits)
        return {LOGITS: np.concatenate(logits, 1)}

    def encode(self, prompt: Feed) -> Context:
        if (encoder := self.chain.encoder) is None:
            return Context()
        return encoder.read(prompt[SOURCE], self.sessions[0].named(encoder.feed(prompt[SOURCE])))

    def advance(self, context: Context, tokens: Array) -> Context:
        place = -1 if context.tokens.size else 0
        decoder = self.chain.decoders[place]
        session = self.sessions[bool(self.chain.encoder) :][place]
        return decoder.read(context, tokens, session.named(decoder.feed(context, tokens)))

    def write(self, context: Context) -> Iterator[int]:
        """Yield the likeliest next tokens, up to one that ends the text or fills the context."""
        greedy, most = self.chain.greedy, self.chain.settings.context_length
        while True:
            yield (token := greedy.choose(context.logits[0, -1], context.tokens.shape[1] - 1))
            if token in greedy.ends or context.tokens.shape[1] + 1 >= (most or np.inf):
                return
            context = self.advance(context, np.array([[token]]))

    def reply(self, source: Array, most: int) -> Array:
        start = np.array([[self.chain.greedy.start]])
        context = self.advance(self.encode({SOURCE: source}), start)
        return np.hstack([start, [[*islice(self.write(context), most)]]])

    def continuation(self, prompt: Feed, length: int, count: int) -> str:
        """Return what the model writes after so many of a prompt's tokens."""
        context = self.advance(self.encode(prompt), tokens_of(prompt)[:, :length])
        return self.chain.text_of(islice(self.write(context), count))

    def timed_calls(self, prompt: Feed) -> list[Callable[[], object]]:
        """Return one that reads the prompt, and one that decodes a token after it."""
        tokens = tokens_of(prompt)
        read = tokens[:, : 1 if REPLY in prompt else max(tokens.shape[1] - 1, 1)]

        def start() -> Context:
            return self.advance(self.encode(prompt), read)

        return [start, partial(self.advance, start(), tokens[:, -1:])]

    def _follow(self, context: Context, reply: list[int]) -> dict[str, Any]:
        """The model's own reply is the original's up to where it would choose another token."""
        logits, own = [], None
        for step, (token, following) in enumerate(pairwise(reply)):
            logits.append((context := self.advance(context, np.array([[token]]))).logits)
            is_first_change = own is None and self.chain.takes_sound
            if is_first_change and self.chain.greedy.choose(logits[-1][0, -1], step) != following:
                most = 2 * len(reply) + _FURTHER_TOKENS - step
                own = [*reply[: step + 1], *islice(self.write(context), most)]
        text = {TEXT: np.array([self.chain.text_of(own or reply)], object)}
        return {LOGITS: np.concatenate(logits, 1)} | (text if self.chain.takes_sound else {})


def tokens_of(prompt: Feed) -> Array:
    """Return those that the decoder reads."""
    return np.asarray(prompt[REPLY if REPLY in prompt else TOKENS])
