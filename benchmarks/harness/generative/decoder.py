"""A language model in a plain ONNX Runtime session, with or without a cache."""

import json
import statistics
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort

from harness.generative.clock import milliseconds
from harness.generative.workspace import GRAPH
from harness.scoring import THREADS, Array

_PAST, _PRESENT = "past_key_values.", "present."


class Decoder:
    def __init__(self, folder: Path) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = THREADS
        options.log_severity_level = 3
        self._session = ort.InferenceSession(folder / GRAPH, options, ["CPUExecutionProvider"])
        shapes = {value.name: value.shape for value in self._session.get_inputs()}
        self._inputs = list(shapes)
        self._outputs = [value.name for value in self._session.get_outputs()]
        self._empty = {n: _empty(s, folder) for n, s in shapes.items() if n.startswith(_PAST)}
        self._forget()

    def logits(self, tokens: Array) -> Array:
        """Return the logits that follow each of `tokens`, read from the start of a text."""
        self._forget()
        return self._read(tokens)

    def times(self, prompt: Array, sequel: Array) -> dict[str, float]:
        """Time `prompt`, and then each token of `sequel` on the cache so far."""
        prompt_ms = milliseconds(partial(self.logits, prompt))
        steps_ms = [milliseconds(partial(self._read, token)) for token in sequel[:, None]]
        return {"prompt_ms": prompt_ms, "token_ms": statistics.median(steps_ms)}

    def _forget(self) -> None:
        self._cache, self._length = self._empty, 0

    def _read(self, tokens: Array) -> Array:
        start, self._length = self._length, self._length + len(tokens)
        offered = self._cache | {
            "input_ids": tokens[None],
            "attention_mask": np.ones((1, self._length), np.int64),
            "position_ids": np.arange(start, self._length, dtype=np.int64)[None],
        }
        results = self._session.run(None, {name: offered[name] for name in self._inputs})
        named = dict(zip(self._outputs, results, strict=True))
        self._cache = {name: named[name.replace(_PAST, _PRESENT)] for name in self._cache}
        return named.get("logits", results[0])[0]


def _empty(shape: list[int | str], folder: Path) -> Array:
    _, heads, _, head_size = shape
    if not isinstance(head_size, int):  # onnxruntime-genai's builder leaves it open in the graph.
        config = json.loads((folder / "genai_config.json").read_text(encoding="utf-8"))
        head_size = config["model"]["decoder"]["head_size"]
    return np.zeros((1, heads, 0, head_size), np.float32)
