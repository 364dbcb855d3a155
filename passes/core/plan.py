"""The plan: everything that was decided about a model, as plain data."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from onnxq.passes.core.metadata import Rotated
from onnxq.passes.core.precisions import INTEGER_PRECISIONS, PRECISIONS

PLAN_VERSION = 2

ReasonCode = Literal["", "accuracy", "budget", "edited", "excluded", "kept", "speed", "unsupported"]


class Reason(NamedTuple):
    """Why a layer does not have the precision that was asked for. Only people read the text."""

    code: ReasonCode
    text: str


@dataclass
class LayerPlan:
    """The format of one Conv, ConvTranspose, MatMul or Gemm, and why."""

    name: str
    alias: str
    op: str
    precision: str
    reason: str = ""
    weight_format: str | None = None
    block_size: int | None = None
    quantizes_inputs: bool = False
    reason_code: ReasonCode = ""

    def change_to(self, precision: str, reason: Reason) -> None:
        """Give it a float type, or another precision for the same weight."""
        self.precision, (self.reason_code, self.reason) = precision, reason
        self.quantizes_inputs &= PRECISIONS[precision].activations is not None
        if not PRECISIONS[precision].is_quantized:
            self.weight_format = self.block_size = None


@dataclass
class WeightPlan:
    """How a weight is stored that no quantized layer or embedding look-up has as its own."""

    precision: str
    """A weight-only precision, or a float type."""
    reason: str = ""
    """Why it is wider than was asked for; empty if it is not."""


@dataclass
class ActivationPlan:
    """How one computed tensor is quantized."""

    format: str
    is_dynamic: bool = False
    """Whether the range is measured at run time, in place of `scale` and `zero_point`."""
    is_kernel_output: bool = False
    """Whether an integer kernel makes it, so that every reader gets the quantized values."""
    shares_scale_with: str | None = None
    scale: float = 1.0
    zero_point: int = 0
    layer: str | None = None
    """The first layer that reads it, else the one that makes it."""
    is_fixed: bool = False
    """Whether its maker dictates the scale, which neither data nor training then changes."""
    is_read_in_bytes: bool = False
    """Whether some reader takes it at 8 bits, over the same range."""
    is_searched: bool = False
    """Whether range search chose the scale."""


class PinnedScale(NamedTuple):
    """A scale that is given, not measured. It is for a tensor in this format."""

    format: str
    scale: float
    zero_point: int


@dataclass
class ChannelFactors:
    """Channels to even out: of a closed group, or beside a Mul on a layer's input or output."""

    kind: Literal["group", "input", "output"]
    layers: list[str]
    """Those that read the tensors. For an output, the one that makes it."""
    exponents: list[int]


@dataclass
class ChannelOffsets:
    """What is taken off each channel of the tensor that these products read."""

    layers: list[str]
    offsets: list[float]


@dataclass
class Standardization:
    """These products read (columns - offsets) * gains, and their weights undo that."""

    layers: list[str]
    offsets: list[float]
    gains: list[float]


@dataclass
class Rotation:
    """An orthogonal matrix, made from `seed`, that turns tensors and the weights around them."""

    nodes: list[str]
    """A norm that reads each residual stream."""
    seed: int = 0


@dataclass
class Plan:
    """What the passes carry out. Nodes and tensors go by their names in the prepared graph."""

    precision: str
    fallback: str
    loss: str | None = None
    version: int = PLAN_VERSION
    layers: dict[str, LayerPlan] = field(default_factory=dict)
    activations: dict[str, ActivationPlan] = field(default_factory=dict)
    integer_nodes: list[str] = field(default_factory=list)
    """Nodes between integer layers, such as Add and MaxPool, that run on integers too."""
    embeddings: list[str] = field(default_factory=list)
    """Gather nodes whose table is stored as int8."""
    half_type: str = "fp16"
    half_nodes: list[str] = field(default_factory=list)
    """Nodes that compute in `half_type`."""
    float32: dict[str, str] = field(default_factory=dict)
    """Nodes that may not compute in `half_type`, each with the reason."""
    steps: dict[str, list[str]] = field(default_factory=dict)
    """The layers that each optional step changed, for the user to read."""
    target: str = "cpu"
    channel_factors: list[ChannelFactors] = field(default_factory=list)
    channel_offsets: list[ChannelOffsets] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Nodes other than layers that the user left out, each with the flag that did."""
    silent: list[str] = field(default_factory=list)
    """Tensors that showed no range, as no sample reached them or they were always zero."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The keywords of `convert` that a replay needs again."""
    model: str = ""
    fingerprint: str | None = None
    """Of the graph and the weights that the plan was made for."""
    other_weights: dict[str, WeightPlan] = field(default_factory=dict)
    """By tensor."""
    pinned_scales: dict[str, PinnedScale] = field(default_factory=dict)
    """By tensor."""
    blocklist: dict[str, str] = field(default_factory=dict)
    """Why each of these nodes must stay float32, in any revision of the plan."""
    shaped_biases: list[str] = field(default_factory=list)
    """Integer layers whose bias is written so that the runtime fuses it."""
    residual_adds: list[str] = field(default_factory=list)
    """Those whose skip input is quantized, so that a Conv's kernel takes them in."""
    max_opset: int | None = None
    floors: dict[str, float] = field(default_factory=dict)
    """By rescaled tensor, the value below which its gate is shut in every channel."""
    head_counts: dict[str, int] = field(default_factory=dict)
    """By the Reshape nodes that only part an attention's channels into heads, or join them."""
    clipping_cost: float = 1
    """How many times range search counts the error of a clipped value."""
    decodes: bool = False
    """Whether the graph runs a token at a time, so that reading its weights takes the time."""
    io_type: str | None = None
    """The float type of the inputs and outputs, if not the original's."""

    node_formats: dict[str, str] = field(default_factory=dict)
    """Where every operator runs on integers, the format that each computes in."""
    standardizations: list[Standardization] = field(default_factory=list)
    unexercised: list[str] = field(default_factory=list)
    """Tensors that the data showed in one way only. Nothing behind them is fitted to it."""
    is_sequential: bool = False
    """Whether each weight is fitted on what the quantized layers before it give."""
    rotations: list[Rotation] = field(default_factory=list)
    rotated_layers: list[str] = field(default_factory=list)
    """Like `rotated_tensors`, it follows from `rotations`."""
    rotated_tensors: list[Rotated] = field(default_factory=list)

    @property
    def integer_layers(self) -> list[str]:
        return [name for name, x in self.layers.items() if x.precision in INTEGER_PRECISIONS]
