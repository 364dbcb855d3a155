"""What every source yields: a float graph, and the means to check it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxq.data.resizing import Resizing
from onnxq.exporting.flags import Size
from onnxq.exporting.normalization import Normalization
from onnxq.passes.core.graph import Feed
from onnxq.runtime.session import Runtime

BATCH_AXIS = "batch"
# Tracing takes a size of 1 for a constant. The check takes another, to show that none was baked in.
TRACED_BATCH = 2
CHECKED_BATCH = 3
DEFAULT_SIDE = 224
DEFAULT_CHANNELS = 3

Axes = dict[str, dict[int, str]]
"""The names of the dynamic axes of each tensor."""


@dataclass(frozen=True)
class Request:
    """What a source needs to know of the user's options."""

    label: str
    size: Size | None
    checkpoint: Path | None
    runtime: Runtime
    given: frozenset[str]
    """The keys of the options that the user set."""


@dataclass(frozen=True)
class ImageConfig:
    """How a source prepares its images."""

    normalization: Normalization | None = None
    size: Size | None = None
    resizing: Resizing = field(default_factory=Resizing)
    """To `size`."""
    bgr: bool = False
    mismatch: float | None = None
    """How far all of this is from the source's processor on the worst picture, in levels."""


@dataclass(frozen=True)
class Network:
    """A source as an ONNX graph, before it gains the wrapper."""

    model: ir.Model
    framework: str
    """What `reference` runs on."""
    reference: Callable[[Feed], list[Any]]
    """Runs the source itself on a feed of `model`."""
    probe: Feed
    """The inputs to check with. Of the image, only the shape and the type count."""
    image: str | None
    """The input that takes images, if any does."""
    config: ImageConfig = field(default_factory=ImageConfig)
