"""onnxruntime-genai in a decoder's place: it gives the logits, and so the words and their speed."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.runtime.hosting.host import Host
from onnxq.runtime.hosting.session import HostedSession
from onnxq.targets.backend import Backend, Use
from onnxq.targets.genai.cache import why_cache_is_copied
from onnxq.targets.generating import SHARES_CACHE

HOST = Host("onnxruntime-genai", Path(__file__).with_name("host.py"), "pip install 'onnxq[genai]'")


def _for_cache_of(decoder: ir.Model, config: dict[str, Any]) -> dict[str, Any]:
    """Return genai_config.json, with a shared cache if the decoder writes its own in place."""
    config = deepcopy(config)
    if not why_cache_is_copied(decoder):
        config.setdefault("search", {})[SHARES_CACHE] = True
    return config


class _DecoderSession(HostedSession):
    """The cache stays in the host. In its place, the caller hands on the tokens so far."""

    is_plain = False

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        cache = next(x for name, x in feed.items() if name.startswith("past") and x.ndim == 4)
        # A token is cut into bytes, which survive any float type.
        past, new = cache.astype(np.uint8).ravel().view(np.int32), feed["input_ids"][0]
        outputs = self._ask({"past": past, "new": new})
        read = np.append(past, new).astype(np.int32).view(np.uint8).reshape(1, 1, -1, 4)
        return [outputs.get(name, read) for name in self.output_names]


@dataclass(frozen=True)
class Genai(Backend):
    host: Host | None = HOST

    def obstacle(self, model: ir.Model, use: Use) -> str:
        is_whole = use.genai_config is not None
        return (
            super().obstacle(model, use)
            if is_whole
            else "onnxq runs only a lone decoder's folder there"
        )

    def hosted(self, model: ir.Model, label: str, use: Use) -> HostedSession:
        assert use.genai_config is not None
        config = (
            use.genai_config if model is use.original else _for_cache_of(model, use.genai_config)
        )
        return _DecoderSession(HOST, model, label, config=config)
