"""A target whose runtime generates by itself, from a folder with a genai_config.json."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from onnxq.targets.target import Target

SHARES_CACHE = "past_present_share_buffer"


@dataclass(frozen=True, kw_only=True)
class GeneratingTarget(Target):
    why_cache_is_copied: Callable[[ir.Model], str]
    """Why a decoder cannot write its cache in place, or the empty string if it does."""
