"""A target: what a runtime takes, what it runs fast, and how a model is brought into that form.

Each is a package beside this file, with its own rules and passes. The defaults ask nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxq.passes.core.editor import Pass
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.targets.backend import Backend
from onnxq.targets.rates import Rates
from onnxq.targets.rules import Rules

PRODUCTS = frozenset({"MatMul", "Gemm"})
INT4_TYPES = frozenset({ir.DataType.INT4, ir.DataType.UINT4})
FP4_TYPES = frozenset({ir.DataType.FLOAT4E2M1, ir.DataType.FLOAT8E8M0})
FNUZ_TYPES = frozenset({ir.DataType.FLOAT8E4M3FNUZ, ir.DataType.FLOAT8E5M2FNUZ})


@dataclass(frozen=True, kw_only=True)
class Support:
    """What it loads."""

    domains: Mapping[str, frozenset[str] | None]
    """The operators that it has in each other domain; None for all."""
    opsets: range = range(1, 1000)
    refused_ops: frozenset[str] = frozenset()
    """Of the standard operators."""
    refused_types: frozenset[ir.DataType] = frozenset()
    refused_precisions: frozenset[str] = frozenset()
    """Those in which it has no kernel for a layer. `convert` writes them for other hardware."""
    lacking_precisions: Mapping[str, str] = field(default_factory=dict)
    """Why `convert` writes none of these for it."""
    block_sizes: tuple[int, ...] = ()
    """If it has int4 kernels for some sizes only, these, rising. They apply to matrices alone."""
    needs_whole_blocks: bool = False
    needs_even_blocks: bool = False
    least_range: float = 0
    overrides_defaults: bool = True
    """Whether a caller can feed an input that has a stored default."""
    why_not_half: Callable[[ir.Node, int], str] = lambda *_: ""
    """Why a node must stay float32 at an opset, or the empty string."""
    has_half_scales: bool = True
    has_int8_lookups: bool = True
    """Whether Gather and Cast take int8, as a narrow embedding table needs."""

    def __post_init__(self) -> None:
        if ir.DataType.FLOAT4E2M1 in self.refused_types:
            names = (name for name, precision in PRECISIONS.items() if precision.is_float4)
            lacking = dict.fromkeys(names, "it has no kernels for four-bit floats")
            object.__setattr__(self, "lacking_precisions", {**lacking, **self.lacking_precisions})


@dataclass(frozen=True, kw_only=True)
class Kernels:
    """What it runs fast."""

    integer_layers: frozenset[str]
    """Layers that have an integer kernel."""
    requantizing_layers: frozenset[str] = frozenset()
    """Layers whose integer kernel needs a QuantizeLinear on its result."""
    dynamic_layers: frozenset[str] = frozenset()
    """Layers whose integer kernel takes a range that is measured at run time."""
    elementwise_ops: frozenset[str] = frozenset()
    """Operators worth running on integers whenever one reader of the result does."""
    requantizing_ops: frozenset[str] = frozenset()
    """Operators with an integer kernel and a scale of their own."""
    scale_sharing_ops: frozenset[str] = frozenset()
    """Operators that run on integers when input and result share a scale."""
    slow_precisions: Mapping[str, str] = field(default_factory=dict)
    """What becomes of a layer in each precision that it has no fast kernel for."""
    rates: Mapping[str, Rates] = field(default_factory=dict)
    """By the kind of CPU. Without them, every layer that can computes in integers."""
    has_half_integer_kernels: bool = False
    """Whether integer kernels read and write fp16, so that they need no float32 around them."""
    fuses_as_written: bool = False
    """Whether its kernels follow the file's types and Q/DQ, so that a stray Cast parts them."""
    has_int32_biases: bool = False
    """Whether integer kernels take a bias only as int32, so that a float one is in their way."""
    bounds_weights: bool = True
    """Whether its integer kernels may be x86's, whose sums saturate unless weights are bounded."""
    pairs_within_taps: bool = False
    """Whether its x86 kernels add channels in pairs at each tap, those of ConvTranspose too."""


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where quantization goes, and in which formats."""

    fallbacks: tuple[str, ...] = ("fp32", "fp16")
    """What a layer that is left out may become. The first is the default."""
    precision_without_data: str = "int8_weight"
    """What `auto` starts from if there is nothing to calibrate on."""
    fp16_fallbacks: frozenset[str] = frozenset()
    """The precisions whose fallback is fp16 rather than fp32."""
    formats: Mapping[str, str] = field(default_factory=dict)
    """The number formats that stand in for a precision's usual ones."""
    decoder_formats: Mapping[str, str] = field(default_factory=dict)
    """Those that stand in for them in a graph that runs a token at a time."""
    quantizes_attention: bool = False
    """Whether it wants both of an attention's products quantized."""
    skip_precisions: frozenset[str] = frozenset()
    """Those in which a Conv takes in a residual Add, if the skip input alone is quantized."""
    own: Callable[[ir.Model, Plan], None] | None = None
    """Its own way to plan every tensor, where the usual one, around the layers, does not do."""


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """How a float graph is brought into the operators that it has."""

    passes: Callable[[], Sequence[Pass]] = tuple
    decomposed_ops: frozenset[str] = frozenset()
    """Operators that it lacks, to be written as ONNX defines them."""
    needs_decomposing: Callable[[ir.Node], bool] = lambda _: False
    """Whether it lacks this form of an operator. All nodes of that operator are then written so."""
    fastest_opset: int | None = None
    """The newest for which it has all its kernels. A newer model is brought down if it can be."""
    needs_static_shapes: bool = False
    refusal: Callable[[ir.Node], str] | None = None
    """Why it cannot take a model that still has this node afterwards, or the empty string."""


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    title: str
    """How messages name the runtime."""
    backend: Backend
    support: Support
    kernels: Kernels
    rules: Rules = field(default_factory=Rules)
    preparation: Preparation = Preparation()
    placement: Placement = Placement()
    lowering: Callable[[Plan], Sequence[Pass]] = lambda _: ()
    """The passes that adapt portable QDQ to it."""
    wanted_opset: Callable[[ir.Model, Plan], int] = lambda *_: 0
    """The opset with which they would make a faster file. They must do without it too."""

    def obstacle(self, node: ir.Node, precision: str) -> str:
        """Return why the node should not take this precision, or the empty string."""
        return next((x.fault for rule in self.rules.layers for x in rule(node, precision)), "")
