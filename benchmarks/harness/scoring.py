"""Accuracy and latency, from the runtimes and NumPy alone: onnxq does not mark its own work."""

import math
import pickle
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
from numpy.typing import NDArray

from harness import boxes
from onnxq.runtime.hosting.host import Host
from onnxq.runtime.hosting.session import HostedSession
from onnxq.runtime.timing import latency_ms

Array = NDArray[Any]

THREADS = 2
_ROUND_S, _TURN_S = 0.4, 0.01


@dataclass(frozen=True)
class Sample:
    feed: dict[str, Array]
    label: int | None


def read_samples(path: Path, count: int | None) -> list[Sample]:
    """Return the first `count` samples of a pickle, or all for None, as batches of one."""
    arrays = pickle.loads(path.read_bytes())
    labels = arrays.pop("label", None)
    return [
        Sample(
            {name: array[i : i + 1] for name, array in arrays.items()},
            None if labels is None else int(labels[i]),
        )
        for i in range(min(map(len, arrays.values())))[:count]
    ]


class Session:
    """A model in a CPU session that is the default one, unless it leaves Q and DQ as written."""

    def __init__(self, model: Path, threads: int = THREADS, fuses_qdq: bool = True) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Its idle threads would spin on, and slow whichever session runs next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if not fuses_qdq:
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        self._inner = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._names = [output.name for output in self._inner.get_outputs()]

    def run(self, sample: Sample) -> dict[str, Array]:
        return dict(zip(self._names, self._inner.run(None, sample.feed), strict=True))

    def times_ms(self, sample: Sample, seconds: float) -> list[float]:
        """Run at least once, and return the time of each run."""
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while not times or time.perf_counter() < deadline:
            start = time.perf_counter()
            self._inner.run(None, sample.feed)
            times.append(1000 * (time.perf_counter() - start))
        return times


class HostSession(Session):
    """A model on another runtime, which onnxq's host starts. Only the run itself is timed."""

    def __init__(self, host: Host, model: Path | ir.Model, **settings: Any) -> None:
        loaded = ir.load(model) if isinstance(model, Path) else model
        self.hosted = HostedSession(host, loaded, "the model", **settings)
        self.hosted.load()

    def run(self, sample: Sample) -> dict[str, Array]:
        return self.hosted.named(sample.feed)

    def times_ms(self, sample: Sample, seconds: float) -> list[float]:
        return latency_ms([partial(self.run, sample)], 0)


def latencies_ms(sessions: Sequence[Session], sample: Sample, rounds: int) -> list[float]:
    """Return each session's usual time. They take short turns."""

    def turn(session: Session) -> float:
        session.times_ms(sample, 0)
        return statistics.median(session.times_ms(sample, _TURN_S))

    turns, deadline = [], time.perf_counter() + rounds * len(sessions) * _ROUND_S
    while len(turns) < rounds or time.perf_counter() < deadline:
        turns.append([*map(turn, sessions)])
    return usual(turns)


def usual(rounds: Sequence[Sequence[float]]) -> list[float]:
    """The machine's speed drifts, so a time counts relative to the others of its round."""
    times = np.log(rounds)
    pace = times.mean(axis=1, keepdims=True)
    return [*map(float, np.exp(np.median(times - pace, axis=0) + np.median(pace)))]


class Score:
    """One model's outputs, judged against float32's and against the labels."""

    def __init__(self, is_language_model: bool, is_yolox: bool = False) -> None:
        self._is_language_model, self._is_yolox = is_language_model, is_yolox
        self._signal: dict[str, float] = defaultdict(float)
        self._noise: dict[str, float] = defaultdict(float)
        self._ratios: list[float] = []
        self._agrees: list[bool] = []
        self._is_right: list[bool] = []
        self._losses: list[float] = []

    def add(self, sample: Sample, expected: dict[str, Array], actual: dict[str, Array]) -> None:
        for name in expected:
            want, got = (_without_padding(o[name], sample) for o in (expected, actual))
            if not np.isfinite(got).all():
                raise ValueError(f"The output {name} holds NaN or infinity.")
            signal, noise = (float(np.square(x).sum(dtype=np.float64)) for x in (want, want - got))
            self._signal[name] += signal
            self._noise[name] += noise
            self._ratios += [signal / noise] if signal and noise else []
        (name, first), *others = expected.items()
        if self._is_language_model:
            self._losses.append(_next_token_loss(actual[name][0], sample.feed["input_ids"][0]))
        elif self._is_yolox:
            self._agrees += boxes.agreements(first, actual[name])
        elif first.ndim == 2 and not others and sample.label is not None:
            self._agrees.append(actual[name].argmax() == first.argmax())
            self._is_right.append(actual[name].argmax() == sample.label)

    def figures(self) -> dict[str, float]:
        """Return the figures that apply. SQNR is the worst output's, and absent with no error."""
        figures = {}
        if ratios := [self._signal[name] / noise for name, noise in self._noise.items() if noise]:
            figures["sqnr_db"] = 10 * math.log10(min(ratios))
        if self._ratios:
            figures["worst_db"] = 10 * math.log10(min(self._ratios))
        if self._agrees:
            figures["agreement"] = 100 * statistics.fmean(self._agrees)
        if self._is_right:
            figures["top1"] = 100 * statistics.fmean(self._is_right)
        if self._losses:
            figures["perplexity"] = math.exp(statistics.fmean(self._losses))
        return figures


def _without_padding(output: Array, sample: Sample) -> Array:
    """Drop the vectors of padded tokens, which no user reads."""
    mask = sample.feed.get("attention_mask")
    if mask is None or output.ndim != 3 or output.shape[:2] != mask.shape:
        return output
    return np.asarray(output[mask != 0])


def _next_token_loss(logits: Array, tokens: Array) -> float:
    shifted = logits[:-1] - logits[:-1].max(axis=1, keepdims=True)
    chosen = shifted[np.arange(len(shifted)), tokens[1:]]
    return float(np.mean(np.log(np.exp(shifted).sum(axis=1)) - chosen))
