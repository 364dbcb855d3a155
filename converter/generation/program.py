"""A program: what a graph runs with, and how samples reach it. One file is the simplest."""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import islice
from typing import Any

import onnx_ir as ir

from onnxq.data.batches import Batch
from onnxq.data.streams import Stream
from onnxq.generation.chain import Chain
from onnxq.generation.generator import Generator, tokens_of
from onnxq.generation.recorder import Recorder
from onnxq.io import progress
from onnxq.io.load import LoadedModel
from onnxq.io.spool import Spool
from onnxq.runtime.session import OrtSession, Session

Runner = Stream | Generator

# A cached step shows the layers one token, and its feed holds the whole cache.
_STEPPED_PROMPTS, _STEPS_OF_A_PROMPT = 8, 3


class Program:
    """A graph that runs alone, on the samples as they are."""

    chain: Chain | None = None
    is_last = True
    """Whether no other graph of the program is converted after this one."""
    decodes = False
    """Whether the graph runs a token at a time."""
    genai_config: dict[str, Any] | None = None
    """With which onnxruntime-genai would run the graph."""
    writes_samples = False
    """Whether the program can write realistic samples where there is no data."""

    @property
    def is_alone(self) -> bool:
        return self.chain is None

    def runner(self, session: Session, *, is_original: bool = False) -> Runner:
        """Return the whole program, with `session` in the graph's place."""
        return Stream(session)

    def feeds(self, samples: Spool[Batch]) -> Spool[Batch]:
        """Return what the graph is fed while the original program runs these samples."""
        return samples


ONE_FILE = Program()


class Generation(Program):
    """A graph of a chain. The samples are prompts."""

    chain: Chain

    def __init__(
        self,
        chain: Chain,
        graph: LoadedModel,
        converted: Mapping[str, ir.Model],
        open_: Callable[[ir.Model, str, ir.Model | None], Session],
    ) -> None:
        """`converted` has, by the label of their originals, the graphs that a rival runs with.

        `open_` takes a graph to its own runtime if it is also given that graph's original.
        """
        self.chain, self._graph, self._converted = chain, graph, converted
        self._open, self._open_other = open_, cache(open_)
        self.genai_config = chain.genai_config
        self.is_last, self.writes_samples = graph is chain.models[-1], chain.encoder is None
        self.decodes = chain.encoder is None or graph is not chain.models[0]

    def runner(self, session: Session | Recorder, *, is_original: bool = False) -> Generator:
        converted = {} if is_original else self._converted

        def session_of(other: LoadedModel) -> Session:
            model = converted.get(other.label, other.model)
            is_hosted = isinstance(session, Session) and not isinstance(session, OrtSession)
            original = other.model if is_hosted and model is not other.model else None
            return self._open_other(model, other.label, original)

        models = self.chain.models
        return Generator(
            self.chain, [session if x is self._graph else session_of(x) for x in models]
        )

    def feeds(self, samples: Spool[Batch]) -> Spool[Batch]:
        """Record each prompt, and some cached steps from the middle of a few."""
        recorder = Recorder(self._open(self._graph.model, self._graph.label, None))
        original = self.runner(recorder, is_original=True)
        for batch in progress.track(samples, "Preparing the prompts", len(samples)):
            with recorder.recording(stops=True):
                original.advance(original.encode(batch.feed), tokens_of(batch.feed))
        for batch in samples.spread(_STEPPED_PROMPTS) if self.chain.decoders[-1].has_cache else ():
            tokens = tokens_of(batch.feed)
            middle = tokens.shape[1] // 2
            context = original.advance(original.encode(batch.feed), tokens[:, :middle])
            for token in islice(tokens[0, middle:].reshape(-1, 1, 1), _STEPS_OF_A_PROMPT):
                with recorder.recording():
                    context = original.advance(context, token)
        return recorder.feeds
