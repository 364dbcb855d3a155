"""Serves onnxruntime-genai, which keeps the cache itself."""

import json
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from onnxq.runtime.hosting.wire import Arrays, Fields, serve

# A shared cache is allocated whole, so it gets no more room than a check needs.
_FURTHER_TOKENS = 64


def _start() -> Fields:
    genai = import_module("onnxruntime_genai")
    genai.disable_telemetry_events()
    return {"version": genai.__version__}


class _Decoder:
    def __init__(self, path: str, threads: int, config: Fields) -> None:
        self._genai, file = import_module("onnxruntime_genai"), Path(path)
        decoder = config["model"]["decoder"]
        decoder["filename"] = file.name
        if threads:
            decoder.setdefault("session_options", {})["intra_op_num_threads"] = threads
        file.with_name("genai_config.json").write_text(json.dumps(config))
        self._model = self._genai.Model(str(file.parent))
        self._logits = decoder.get("outputs", {}).get("logits", "logits")
        self._context, self._room = config["model"]["context_length"], 0
        self._generator: Any = None
        self._read: list[int] = []
        self.facts: Fields = {}

    def prepare(self, feed: Arrays) -> Callable[[], object]:
        """`past` has the tokens that came before the `new` ones."""
        past, new = feed["past"].tolist(), feed["new"].tolist()
        if not past or past != self._read[: len(past)] or len(past + new) > self._room:
            self._restart(past, len(past + new) + _FURTHER_TOKENS)
        elif len(past) < len(self._read):
            self._generator.rewind_to(len(past))
        self._read = past + new
        return partial(self._generator.append_tokens, new)

    def outputs(self) -> Arrays:
        return {self._logits: self._generator.get_output(self._logits)}

    def _restart(self, tokens: list[int], room: int) -> None:
        settings, self._room = self._genai.GeneratorParams(self._model), min(room, self._context)
        settings.set_search_options(max_length=self._room, min_length=0, num_beams=1)
        self._generator = self._genai.Generator(self._model, settings)
        if tokens:
            self._generator.append_tokens(tokens)


if __name__ == "__main__":
    serve(_start, _Decoder)
