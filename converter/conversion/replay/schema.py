"""The layout of a plan file. Lists of named entries, so that no key is a user's text."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from onnxq.config.options import as_word
from onnxq.conversion.replay.settings import Settings
from onnxq.passes.core.plan import PLAN_VERSION, ReasonCode

# Past these, a scale or a channel factor is no longer a normal float32.
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-37, 1e37
_LARGEST_EXPONENT = 512
_LARGEST_OFFSET = 65504


def _word_if_text(value: Any) -> Any:
    return as_word(value) if isinstance(value, str) else value


def _not_a_flag(value: Any) -> Any:
    return str(value) if isinstance(value, bool) else value


Word = Annotated[str, BeforeValidator(_word_if_text)]


class _Entry(BaseModel):
    model_config: ClassVar[ConfigDict] = ConfigDict(extra="forbid", allow_inf_nan=False)


class Model(_Entry):
    name: str = ""
    fingerprint: str | None = None


class Scale(_Entry):
    """It has one of `scale`, `dynamic` and `same_as`."""

    tensor: str
    scale: (
        Annotated[float, BeforeValidator(_not_a_flag), Field(ge=_SMALLEST_SCALE, le=_LARGEST_SCALE)]
        | None
    ) = None
    zero_point: int = 0
    format: Annotated[Literal["uint8", "uint16"], BeforeValidator(_word_if_text)] | None = None
    """The grid that `scale` is for, in a plan that may have both."""
    dynamic: bool = False
    same_as: str | None = None


class Layer(_Entry):
    name: str
    alias: str = ""
    op: str = ""
    precision: Word
    reason: str | None = ""
    reason_code: ReasonCode = ""
    block_size: Annotated[int, Field(ge=2)] | None = None
    scales: list[Scale] = []


class Node(_Entry):
    name: str
    reason: str = ""


class Weight(_Entry):
    name: str
    precision: Word
    reason: str = ""


class Factors(_Entry):
    kind: Annotated[Literal["group", "input", "output"], BeforeValidator(_word_if_text)]
    layers: Annotated[list[str], Field(min_length=1)]
    exponents: list[Annotated[int, Field(ge=-_LARGEST_EXPONENT, le=_LARGEST_EXPONENT)]]


class Offsets(_Entry):
    layers: Annotated[list[str], Field(min_length=1)]
    offsets: list[Annotated[float, Field(ge=-_LARGEST_OFFSET, le=_LARGEST_OFFSET)]]


class Columns(_Entry):
    layers: Annotated[list[str], Field(min_length=1)]
    offsets: list[Annotated[float, Field(ge=-_LARGEST_SCALE, le=_LARGEST_SCALE)]]
    gains: list[Annotated[float, Field(ge=_SMALLEST_SCALE, le=_LARGEST_SCALE)]]


class Rotation(_Entry):
    nodes: Annotated[list[str], Field(min_length=1)]
    seed: int = 0


class Document(_Entry):
    version: int = PLAN_VERSION
    model: Model = Model()
    settings: Settings
    layers: list[Layer]
    other_scales: list[Scale] = []
    embeddings: list[str] = []
    float32_nodes: list[Node] = []
    skipped_nodes: list[Node] = []
    silent_tensors: list[str] = []
    channel_factors: list[Factors] = []
    channel_offsets: list[Offsets] = []
    other_weights: list[Weight] = []
    standardizations: list[Columns] = []
    unexercised_tensors: list[str] = []
    rotations: list[Rotation] = []
    sequential: bool = False


KEYS = {*Settings.model_fields, *(key for x in _Entry.__subclasses__() for key in x.model_fields)}
