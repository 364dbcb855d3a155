"""How fast models answer one batch, measured so that they can be compared."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from onnxq.data.streams import Stream
from onnxq.generation.generator import REPLY, Generator, tokens_of
from onnxq.generation.program import Runner
from onnxq.generation.signature import STATES
from onnxq.passes.core.graph import Feed
from onnxq.runtime.timing import latency_ms

_USUAL_REPLY = 32


@dataclass(frozen=True)
class Pace:
    latency_ms: float
    """For a generator, of a prompt and a reply: the original's, or else one of 32 tokens."""
    prompt_tokens_per_second: float | None = None
    """Where there is an encoder, its positions count."""
    decode_tokens_per_second: float | None = None


def paces_of(
    runners: Sequence[Runner], feed: Feed, budget_s: float = 1.0, most_runs: int | None = None
) -> list[Pace]:
    if generators := [runner for runner in runners if isinstance(runner, Generator)]:
        return _token_paces(generators, feed, budget_s)
    calls = [
        partial(x.session.run, x.session.typed(feed)) for x in runners if isinstance(x, Stream)
    ]
    if most_runs:
        start = time.perf_counter()
        calls[-1]()
        budget_s = min(most_runs * (time.perf_counter() - start), budget_s)
    return [*map(Pace, latency_ms(calls, budget_s))]


def _token_paces(generators: Sequence[Generator], prompt: Feed, budget_s: float) -> list[Pace]:
    starts, steps = zip(*(generator.timed_calls(prompt) for generator in generators), strict=True)
    read, written = tokens_of(prompt).shape[1] - 1, _USUAL_REPLY
    if REPLY in prompt:
        held = generators[0].encode(prompt).held
        read, written = held.get(STATES, [*held.values()][-1]).shape[-2], read
    times = zip(latency_ms(starts, budget_s), latency_ms(steps, budget_s), strict=True)
    return [Pace(start + written * step, 1000 * read / start, 1000 / step) for start, step in times]
