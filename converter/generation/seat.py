"""One graph's place in a chain, where another graph can be tried in its stead."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from itertools import islice

import onnx_ir as ir

from onnxq.data.batches import Batch
from onnxq.generation.chain import Chain
from onnxq.generation.generator import SOURCE, Generator, tokens_of
from onnxq.io import progress
from onnxq.io.load import LoadedModel
from onnxq.io.spool import Spool
from onnxq.passes.core.graph import Feed
from onnxq.runtime.session import Runtime, Session

# A cached step shows the layers one token, and its feed holds the whole cache.
_STEPPED_PROMPTS, _STEPS_OF_A_PROMPT = 8, 3


class Seat:
    def __init__(
        self,
        chain: Chain,
        graph: LoadedModel,
        converted: Mapping[str, ir.Model],
        runtime: Runtime,
        open_: Callable[[Runtime, ir.Model, str], Session] = Runtime.open,
    ) -> None:
        """`converted` has, by the label of their originals, the graphs that a rival runs with."""
        self.chain, self._converted, self._open = chain, converted, cache(partial(open_, runtime))
        self.graph, self._place, self._runtime = graph, chain.models.index(graph), runtime

    @property
    def is_encoder(self) -> bool:
        return self.chain.encoder is not None and not self._place

    @property
    def is_last(self) -> bool:
        return self.graph is self.chain.models[-1]

    def generator(self, session: Session, *, is_original: bool) -> Generator:
        """Return the chain with `session` in this seat."""
        converted = {} if is_original else self._converted
        sessions = [
            session if x is self.graph else self._open(converted.get(x.label, x.model), x.label)
            for x in self.chain.models
        ]
        return Generator(self.chain, sessions)

    def feeds(self, prompts: Spool[Batch]) -> Spool[Batch]:
        """Return what the original chain feeds this graph: each prompt, and some cached steps."""
        return Spool(Batch(feed, 1) for feed in self._feeds(prompts))

    def _feeds(self, prompts: Spool[Batch]) -> Iterator[Feed]:
        chain, own = self.chain, self.graph
        if chain.encoder and self.is_encoder:
            yield from (chain.encoder.feed(batch.feed[SOURCE]) for batch in prompts)
            return
        original = self.generator(self._runtime.open(own.model, own.label), is_original=True)
        if self._place == len(chain.models) - len(chain.decoders):
            for batch in progress.track(prompts, "Preparing the prompts", len(prompts)):
                yield chain.decoders[0].feed(original.encode(batch.feed), tokens_of(batch.feed))
        if self.is_last and chain.decoders[-1].has_cache:
            yield from _cached_steps(original, prompts.spread(_STEPPED_PROMPTS))


def _cached_steps(original: Generator, prompts: Iterable[Batch]) -> Iterator[Feed]:
    """Yield the feeds of some steps from the middle of each prompt."""
    for batch in prompts:
        tokens = tokens_of(batch.feed)
        middle = tokens.shape[1] // 2
        context = original.advance(original.encode(batch.feed), tokens[:, :middle])
        for token in islice(tokens[0, middle:].reshape(-1, 1, 1), _STEPS_OF_A_PROMPT):
            yield original.chain.decoders[-1].feed(context, token)
            context = original.advance(context, token)
