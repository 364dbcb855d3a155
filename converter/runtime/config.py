"""The options that say how models are run."""

import os
from collections.abc import Sequence
from typing import Annotated, Any

from onnxq.config.base import Config
from onnxq.config.options import Files, Text

Libraries = Sequence[str | os.PathLike[str]] | str | os.PathLike[str]


class LibraryConfig(Config):
    custom_ops: Annotated[
        tuple[Any, ...],
        Files("A shared library with the model's custom operators.", "LIBRARY", role="code"),
    ] = ()


class RuntimeConfig(LibraryConfig):
    provider: Annotated[
        str | None,
        Text("Run the models on this provider, such as CUDA or CPU.  [default: the target's]"),
    ] = None
