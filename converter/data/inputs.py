"""What a model takes, and the shapes that users pin with `--shape`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.data.card import stored_classes
from onnxq.data.config import ONLY_INPUT, ShapeOption, parse_shapes
from onnxq.data.hints import TextUse, table_size, text_use
from onnxq.data.states import returning_states
from onnxq.io.load import file_of
from onnxq.io.remote.urls import Location
from onnxq.passes.core.errors import OnnxqError, did_you_mean
from onnxq.passes.core.graph import fed_inputs, name_of

RESIZE_KEY = "onnxq.resize"
FIT_KEY = "onnxq.fit"
RESIZING_KEY = "onnxq.resizing"
PIXELS_KEY = "onnxq.pixels"
TOKENIZER_KEY = "onnxq.tokenizer"
MAX_LENGTH_KEY = "onnxq.max_length"
FEATURES_KEY, VOCABULARY_KEY = "onnxq.features", "onnxq.vocabulary"
MAX_MADE_UP_VALUES = 2**27
PIXELS, PIXEL_MASK = "pixel_values", "pixel_mask"
"""The inputs of an image model in the Hub's layout."""


@dataclass(frozen=True)
class InputSpec:
    """One input that a caller must feed."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...] | None
    """None for a dynamic size, and in place of the whole shape when the rank is unknown."""
    symbols: tuple[str | None, ...] = ()
    """The model's name for each dynamic size, pinned or not."""
    batch_axis: int = 0
    is_sequence: bool = False
    """Whether it takes a list of such tensors."""
    resize: str | None = None
    """The shorter image side that the model's metadata asks for."""
    fit: str | None = None
    """How the metadata says that images are brought to the input's size."""
    resizing: str | None = None
    """The JSON of the metadata's other settings for images, such as the interpolation."""
    pixels: str | None = field(default=None, repr=False, compare=False)
    """The JSON of how the metadata says that pixels become a float input."""
    tokenizer: str | None = field(default=None, repr=False, compare=False)
    """A hub id or a tokenizer's JSON, from the metadata."""
    max_length: int | None = None
    """The most tokens that the metadata allows."""
    table_size: int | None = None
    """The rows of the embedding table that it indexes."""
    model_file: Location | None = field(default=None, compare=False)
    fed_by: str | None = None
    """The output that gives its next value, if it is a recurrent state. Data may leave it out."""
    has_default: bool = False
    """Whether the model stores a value for it. Data may leave it out."""
    features: str | None = field(default=None, repr=False, compare=False)
    """The JSON of a speech model's feature settings, from the metadata."""
    text_use: TextUse = field(default="joined", compare=False)
    classes: str | None = field(default=None, repr=False, compare=False)
    """The metadata's names of the model's classes."""

    def __str__(self) -> str:
        if self.shape is None:
            return f"{self.type_name} of any shape"
        sizes = (
            str(size) if size is not None else self.symbol(axis) or "?"
            for axis, size in enumerate(self.shape)
        )
        return f"{self.type_name} [{','.join(sizes)}]"

    @property
    def type_name(self) -> str:
        name = "string" if self.dtype.kind == "O" else self.dtype.name
        return f"a sequence of {name}" if self.is_sequence else name

    @property
    def is_optional(self) -> bool:
        return self.has_default or self.fed_by is not None

    @property
    def fixed_batch(self) -> int | None:
        return self.shape[self.batch_axis] if self.shape else None

    @property
    def channel_axis(self) -> int | None:
        """The axis of the colours, if the input has the form of an image or a batch of them."""
        if self.shape is None or len(self.shape) not in (3, 4) or self.is_sequence:
            return None
        first, last = len(self.shape) - 3, len(self.shape) - 1
        axes = (a for channels in (3, 1, 4) for a in (first, last) if self.shape[a] == channels)
        return next(axes, None)

    def as_wide_as(self, other: "InputSpec") -> "InputSpec":
        """Where one of two models takes float16 for float32, its session rounds what it is fed."""
        is_narrower = (self.type_name, other.type_name) == ("float16", "float32")
        return replace(self, dtype=other.dtype) if is_narrower else self

    def symbol(self, axis: int) -> str | None:
        return self.symbols[axis] if self.symbols else None

    def accepts(self, shape: Sequence[int], free_axis: int | None = None) -> bool:
        """Tell whether a tensor of this shape can be fed, whatever its size on `free_axis`."""
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(
                wanted in (None, size) or axis == free_axis
                for axis, (wanted, size) in enumerate(zip(self.shape, shape, strict=True))
            )
        )


def input_specs(model: ir.Model, shape: ShapeOption = None) -> list[InputSpec]:
    """Describe the inputs of `model`, with the sizes in `shape` pinned."""
    states = returning_states(model)
    specs = [replace(_spec(x, model), fed_by=states.get(name_of(x))) for x in fed_inputs(model)]
    return _pinned(_with_batch_axes(specs), parse_shapes(shape))


def default_specs(model: ir.Model, names: Collection[str]) -> list[InputSpec]:
    """Describe those inputs with a stored default that are in `names`."""
    values = (value for value in model.graph.inputs if value.name in names)
    return [replace(_spec(value, model), has_default=True) for value in values]


def takes_captions(inputs: Sequence[InputSpec]) -> bool:
    return {spec.name for spec in inputs} >= {PIXELS, "input_ids"}


def listing_of(inputs: Sequence[InputSpec]) -> str:
    return ", ".join(f"{spec.name!r} ({spec})" for spec in inputs) or "no input"


def check_size(spec: InputSpec, values: int) -> None:
    """Refuse to make up a tensor whose size a model or a flag merely claims."""
    if values > MAX_MADE_UP_VALUES:
        raise OnnxqError(
            f"Filling the input {spec.name!r} ({spec}) takes {values:,} values, over the limit of "
            f"{MAX_MADE_UP_VALUES:,}. Pass complete inputs with --data, or a smaller --shape."
        )


def _spec(value: ir.Value, model: ir.Model) -> InputSpec:
    dtype = value.dtype
    if dtype is None or dtype == ir.DataType.UNDEFINED:
        raise OnnxqError(f"The input {value.name!r} has no type. Export the model again.")
    kind = value.type.elem_type if isinstance(value.type, ir.OptionalType) else value.type
    dims = list(value.shape or ())
    sizes = tuple(dim if isinstance(dim, int) and dim >= 0 else None for dim in dims)
    limit = model.metadata_props.get(MAX_LENGTH_KEY, "")
    return InputSpec(
        name=name_of(value),
        dtype=dtype.numpy(),
        shape=None if value.shape is None else sizes,
        symbols=tuple(map(_symbol, dims)),
        is_sequence=isinstance(kind, ir.SequenceType),
        resize=model.metadata_props.get(RESIZE_KEY),
        fit=model.metadata_props.get(FIT_KEY),
        resizing=model.metadata_props.get(RESIZING_KEY),
        pixels=model.metadata_props.get(PIXELS_KEY),
        tokenizer=model.metadata_props.get(TOKENIZER_KEY),
        max_length=int(limit) if limit.isdecimal() and len(limit) < 10 else None,
        table_size=table_size(value) if dtype.is_integer() else None,
        model_file=file_of(model),
        features=model.metadata_props.get(FEATURES_KEY),
        text_use=text_use(model),
        classes=stored_classes(model),
    )


def _symbol(dim: int | ir.SymbolicDim) -> str | None:
    # Some exporters give every dynamic size the same placeholder, which ties nothing together.
    name = None if isinstance(dim, int) else dim.value
    return None if name in ("", "?", "-1", "None") else name


def _with_batch_axes(specs: list[InputSpec]) -> list[InputSpec]:
    """Find the batch further in where it is not first, as in a state of [2, batch, 128]."""
    leading = next((s.symbols[0] for s in specs if s.symbols and s.symbols[0]), None)
    return [
        replace(spec, batch_axis=spec.symbols.index(leading))
        if leading and leading in spec.symbols
        else spec
        for spec in specs
    ]


def _pinned(specs: list[InputSpec], pins: dict[str, tuple[int, ...]]) -> list[InputSpec]:
    by_name = {spec.name: spec for spec in specs}
    names = ", ".join(map(repr, by_name)) or "none"
    by_symbol: dict[str | None, int] = {}
    if len(specs) == 1 and list(pins) == [ONLY_INPUT]:
        pins = {specs[0].name: pins[ONLY_INPUT]}
    for name, sizes in pins.items():
        if name not in by_name:
            problem = f"names {name!r}, which is no input" if name else "needs an input's name"
            raise OnnxqError(
                f"--shape {problem}.{did_you_mean(name, by_name)} The model's inputs are {names}; "
                "write NAME=1,3,224,224."
            )
        spec = by_name[name]
        if not spec.accepts(sizes):
            raise OnnxqError(
                f"--shape gives {name!r} the shape {list(sizes)}, but the model takes {spec}. "
                "Give a size for each axis, and keep the fixed ones."
            )
        by_symbol.update((s, size) for s, size in zip(spec.symbols, sizes, strict=False) if s)

    def shape_of(spec: InputSpec) -> tuple[int | None, ...] | None:
        if spec.name in pins or spec.shape is None:
            return pins.get(spec.name)
        return tuple(by_symbol.get(spec.symbol(a), size) for a, size in enumerate(spec.shape))

    pinned = [replace(spec, shape=shape_of(spec)) for spec in specs]
    # One input may well be empty, as a decoder's cache is at its first step.
    if any(0 in sizes for sizes in pins.values()) and all(0 in (s.shape or ()) for s in pinned):
        raise OnnxqError("--shape has a 0 that leaves every input empty. Give sizes from 1 up.")
    return pinned
