"""What a runtime takes, what it runs fast and how a file is lowered for it, as one record.

Each target fills one in, in a file of its own. docs/targets.md gives the sources.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import onnx_ir as ir

from onnxq.passes.core.editor import Pass
from onnxq.passes.core.plan import Plan
from onnxq.targets.rates import Rates

PRODUCTS = frozenset({"MatMul", "Gemm"})
FNUZ_TYPES = frozenset({ir.DataType.FLOAT8E4M3FNUZ, ir.DataType.FLOAT8E5M2FNUZ})


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


Severity = Literal["refused", "wrong", "slow"]
"""`wrong` is for what the runtime runs with no error, and answers wrongly."""


@dataclass(frozen=True)
class Breach:
    """What is wrong with a node, and then what to do about it."""

    message: str
    severity: Severity = "refused"
    falls_back: bool = False
    """Whether the runtime can leave the node to the CPU."""
    is_avoidable: bool = False
    """Whether it is the fault of one backend, so that the file is right on the runtime's others."""


@dataclass(frozen=True)
class Worthwhile:
    """The shapes on which these layers gain from these precisions."""

    ops: frozenset[str]
    precisions: frozenset[str]
    fewest_channels: int
    """On the input's side and on the output's, within a group."""
    largest_kernel: int | None = None


@dataclass(frozen=True, kw_only=True)
class Target:
    """The defaults ask nothing of a file."""

    name: str
    title: str
    """How messages name the runtime."""
    provider: str
    """The ONNX Runtime provider that takes its files as they are, by its short name."""
    preparation: Callable[[], Sequence[Pass]] = tuple
    """The passes that bring a float graph into the operators that it has."""
    spelled_out_ops: frozenset[str] = frozenset()
    """Operators that it lacks, to be written as ONNX defines them."""
    lowering: Callable[[Plan], Sequence[Pass]] = lambda _: ()
    """The passes that adapt portable QDQ to it."""
    wanted_opset: Callable[[ir.Model, Plan], int] = lambda *_: 0
    """The opset with which they would make a faster file. They must do without it too."""
    fastest_opset: int | None = None
    """The newest for which it has all its kernels. A newer model is brought down if it can be."""
    fp16_fallbacks: frozenset[str] = frozenset()
    """The precisions whose fallback is fp16 rather than fp32."""
    integer_fallback: str | None = None
    """If it computes in integers alone, the precision that layers fall back to."""
    formats: Mapping[str, str] = field(default_factory=dict)
    """The number formats that stand in for a precision's usual ones."""
    decoder_formats: Mapping[str, str] = field(default_factory=dict)
    """Those that stand in for them in a graph that runs a token at a time."""

    # What it takes
    rules: Sequence[Callable[[ir.Node], Iterable[Breach]]] = ()
    """Those of its own, beyond what the fields here say."""
    graph_rules: Sequence[Callable[[ir.Model], Iterable[tuple[ir.Node, Breach]]]] = ()
    """Those that need to see how nodes follow each other."""
    file_rules: Sequence[Callable[[ir.Model], Iterable[Breach]]] = ()
    has_ort_optimizer: bool = False
    """Whether ONNX Runtime's default optimizations run first, with all their hazards."""
    lacking_precisions: Mapping[str, str] = field(default_factory=dict)
    """Why `convert` writes none of these for it."""
    obstacle: Callable[[ir.Node, str], str] = lambda *_: ""
    """Why it cannot take a layer in a precision, or the empty string."""
    opsets: range = range(1, 1000)
    refused_ops: frozenset[str] = frozenset()
    """Of the standard operators."""
    domains: Mapping[str, frozenset[str] | None]
    """The operators that it has in each other domain; None for all."""
    has_functions: bool = True
    refused_types: frozenset[ir.DataType] = frozenset()
    refused_grids: frozenset[ir.DataType] = frozenset()
    """Types that it has, but not for QuantizeLinear and DequantizeLinear."""
    refused_precisions: frozenset[str] = frozenset()
    """Those in which it has no kernel for a layer."""
    needs_whole_blocks: bool = False
    needs_even_blocks: bool = False
    """It misreads a weight whose blocks of int4 do not fill whole bytes, and raises no error."""
    block_sizes: tuple[int, ...] = ()
    """If it has kernels for some sizes only, these, rising. They apply to matrices alone."""
    has_padded_matrices: bool = True
    """Whether it compiles a product with a narrow weight of the shape [1, 1, K, N]."""
    needs_static_shapes: bool = False
    fixed_scales: Mapping[tuple[str, str], tuple[float, int]] = field(default_factory=dict)
    """The scale and zero point that an operator's result must have in a format."""
    fixed_formats: Mapping[str, str] = field(default_factory=dict)
    """The operators that compute in one format only."""
    least_range: float = 0
    has_half_scales: bool = True
    has_half_integer_kernels: bool = False
    """Whether integer kernels read and write fp16, so that they need no float32 around them."""
    has_int8_lookups: bool = True
    """Whether Gather and Cast take int8, as a narrow embedding table needs."""

    # What it runs fast
    slow_precisions: Mapping[str, str] = field(default_factory=dict)
    """What becomes of a layer in each precision that it has no fast kernel for."""
    slow_ops: frozenset[str] = frozenset()
    """Integer operators that it computes in float."""
    worthwhile: tuple[Worthwhile, ...] = ()
    rates: Mapping[str, Rates] = field(default_factory=dict)
    """By the kind of CPU. Without them, every layer that can computes in integers."""
    integer_layers: frozenset[str]
    """Layers that have an integer kernel."""
    quantizes_attention: bool = False
    """Whether it wants both of an attention's products quantized."""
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
    skip_precisions: frozenset[str] = frozenset()
    """Those in which a Conv takes in a residual Add, if the skip input alone is rounded."""
    fuses_as_written: bool = False
    """Whether its kernels follow the file's types and Q/DQ, so that a stray Cast parts them."""
    has_int32_biases: bool = False
    """Whether integer kernels take a bias only as int32, so that a float one is in their way."""
    bounds_weights: bool = True
    """Whether its integer kernels may be x86's, whose sums saturate unless weights are bounded."""
    pairs_within_taps: bool = False
    """Whether its x86 kernels add channels in pairs at each tap, those of ConvTranspose too."""

    @property
    def is_onnx_runtime(self) -> bool:
        """Whether the speed and the kernels that verification sees are this target's own."""
        return self.provider == "CPU"
