"""The options that say what the samples are, and how they are read."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from onnxq.config.base import Config
from onnxq.config.options import Choice, Count, File, Option, Text
from onnxq.passes.core.errors import OnnxqError

ShapeOption = Mapping[str, Sequence[int] | str] | str | Sequence[str] | None
Resize = int | Literal["none"] | None
Fit = Literal["crop", "stretch", "letterbox", "letterbox-corner"]

FIT = Choice("How images are brought to the input's size: {}.", words=get_args(Fit))
MAX_RESIZE = 8192
_HUB_ID = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}(?<!\.json)", re.ASCII)
ONLY_INPUT = ""
DATA_FORMS = "a recording, a table, a folder of images or clips, text, a pickle, an .npz or an .npy"


def parse_resize(resize: str | None, name: str = "--resize") -> Resize:
    """Check a shorter side in pixels, or `none`."""
    if resize is None:
        return None
    word = resize.strip().lower().removesuffix("px").strip()
    if word == "none":
        return "none"
    if word.isdecimal() and len(word) < 10 and 1 <= int(word) <= MAX_RESIZE:
        return int(word)
    raise OnnxqError(
        f"{name} is {resize!r}. Give --resize the shorter side in pixels, "
        f"from 1 to {MAX_RESIZE}, or `none`."
    )


def parse_shapes(shape: ShapeOption) -> dict[str, tuple[int, ...]]:
    """Return the sizes by input name. A shape given without a name has the empty one."""
    entries: list[tuple[str, Any]]
    if shape is None:
        return {}
    if isinstance(shape, Mapping):
        entries = list(shape.items())
    elif isinstance(shape, Sequence) and all(isinstance(word, str) for word in shape):
        words = [shape] if isinstance(shape, str) else shape
        entries = [(name.strip(), dims) for name, _, dims in (w.rpartition("=") for w in words)]
    else:
        entries = [(ONLY_INPUT, shape)]
    pins: dict[str, tuple[int, ...]] = {}
    for name, written in entries:
        sizes = _sizes(name, written)
        if pins.setdefault(name, sizes) != sizes:
            raise OnnxqError(f"--shape gives {name or 'the input'} two shapes. Keep one.")
    return pins


def _sizes(name: str, written: Any) -> tuple[int, ...]:
    try:
        if isinstance(written, str):
            words = re.split(r"\s*[,xX×]\s*|\s+", written.strip("[](), "))
            sizes = tuple(map(int, words))
        else:
            sizes = tuple(map(operator.index, written))
        if min(sizes, default=0) >= 0:
            return sizes
    except (TypeError, ValueError):
        pass
    raise OnnxqError(
        f"--shape got {written!r}{f' for {name!r}' if name else ''}, which is not a list of whole, "
        "non-negative sizes. Write it as NAME=1,3,224,224, and repeat --shape for each input."
    )


class Shapes(Option):
    is_many = True

    def check(self, value: Any, name: str) -> tuple[str, ...]:
        pins = parse_shapes(value).items()
        return tuple(f"{key}={','.join(map(str, sizes))}" for key, sizes in pins if sizes)


def is_hub_id(name: object) -> bool:
    """A folder of the same name wins over the hub, and ./NAME is always a folder."""
    return isinstance(name, str) and _HUB_ID.fullmatch(name) is not None


class TokenizerSource(File):
    """A hub id, or a path."""

    def is_path(self, value: Any) -> bool:
        return super().is_path(value) and (not is_hub_id(value) or Path(value).exists())

    def paths(self, value: Any) -> list[Any]:
        """A folder is no input as a whole: it may be the model's, or hold the outputs."""
        return [path for path in super().paths(value) if not Path(path).is_dir()]

    def moved(self, value: Any, move: Callable[[str], str]) -> Any:
        return move(value) if self.is_path(value) or Path(move(value)).exists() else value


class ShapeConfig(Config):
    shape: Annotated[
        tuple[str, ...],
        Shapes("Pin the shape of a dynamic input. Repeat it for others.", "NAME=1,3,224,224"),
    ] = ()


class ReadingConfig(ShapeConfig):
    """How a sample becomes an input. Plans record these."""

    resize: Annotated[
        str | None,
        Text("The shorter side of images before the centre crop.", "PX|none", parse=parse_resize),
    ] = None
    fit: Annotated[Fit | None, FIT] = None
    max_length: Annotated[int | None, Count("Truncate text to so many tokens.", least=1)] = None


class DataConfig(ReadingConfig):
    data: Annotated[Any, File(f"The samples: {DATA_FORMS}.", "PATH", or_else=object)] = None
    labels: Annotated[
        Any, File("The images' labels: a folder of YOLO files or PNG masks, or COCO JSON.", "PATH")
    ] = None
    tokenizer: Annotated[
        Any, TokenizerSource("The tokenizer of text samples.", "ID_OR_FOLDER", or_else=str)
    ] = None
