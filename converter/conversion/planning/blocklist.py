"""Where a 16-bit float would overflow, underflow or lose digits that matter.

Each rule reads the graph, its constants and the ranges that were observed, and names the nodes
that must compute in float32. A tensor between two such nodes is never rounded.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping

import ml_dtypes
import onnx_ir as ir

from onnxq.conversion.calibration.ranges import Range
from onnxq.passes.core.formats import FloatType
from onnxq.passes.core.graph import (
    MOVING_OPS,
    all_values,
    computed_floats,
    float_makers,
    input_at,
    inputs_of,
    is_constant,
    is_float32,
    is_op,
    name_of,
    nodes_at,
    reachable,
    scalar_of,
    words,
)
from onnxq.passes.core.layers import is_layer

# Other inputs will reach further than those observed, and much further once squared or summed.
_HEADROOM, _GROWING_HEADROOM = 2, 32
_GROWING_OPS = words("""
    Cosh CumSum Exp Pow Reciprocal ReduceL1 ReduceProd ReduceSum ReduceSumSquare Sinh
""")
_CENTERING_OPS = words("""
    BatchNormalization GroupNormalization InstanceNormalization LayerNormalization LogSoftmax
    MeanVarianceNormalization Softmax
""")
# The operands that are read as whole numbers or as positions.
# fmt: off
_POSITION_INPUTS = {
    "Ceil": (0,), "CropAndResize": (1,), "Equal": (0, 1), "Floor": (0,), "GridSample": (1,),
    "MaxRoiPool": (1,), "Mod": (0, 1), "OneHot": (0, 1), "Range": (0, 1, 2), "Resize": (1, 2),
    "RoiAlign": (1,), "Round": (0,), "Upsample": (1,),
}
# fmt: on
# The operands whose smallest values decide the result.
_DELICATE_INPUTS = {"Div": 1, "Log": 0, "Pow": 0, "Reciprocal": 0, "Sqrt": 0}
_DELICATE_REACH = 6
_MASK_OPS = ("Add", "Cast", "Mul", "Sub", "Sum", *MOVING_OPS)
# A result this many times smaller than its operands has lost five bits.
_CANCELLATION = 32
_LARGEST_PHASE = 16

Finding = tuple[Iterable[ir.Node | None], str]


def ranges_to_watch(model: ir.Model) -> dict[str, Range]:
    """Return an empty range for each tensor that the rules may ask about."""
    frontier = {value for _, value in _delicate_operands(model.graph.all_nodes())}
    delicate = set(frontier)
    for _ in range(_DELICATE_REACH):
        producers = (node for value in frontier if (node := value.producer()))
        frontier = {v for node in producers if not is_layer(node) for v in computed_floats(node)}
        delicate |= frontier
    floats = (value for value in all_values(model) if is_float32(value) or value.type is None)
    return {name_of(value): Range(tracks_faintest=value in delicate) for value in floats}


def fp32_blocklist(model: ir.Model, ranges: Mapping[str, Range], half: FloatType) -> dict[str, str]:
    """Return the reason for each node that must stay float32, by its name."""
    rules = _Rules(list(model.graph.all_nodes()), ranges, half)
    reasons: dict[str, str] = {}
    for rule in rules.all():
        for nodes, reason in rule:
            for node in filter(None, nodes):
                reasons.setdefault(name_of(node), reason)
    return reasons


class _Rules:
    def __init__(self, nodes: list[ir.Node], ranges: Mapping[str, Range], half: FloatType) -> None:
        self._nodes, self._ranges, self._name = nodes, ranges, half.name
        limits = ml_dtypes.finfo(half.onnx_type.numpy())  # type: ignore[no-untyped-call]
        self._largest, self._smallest = float(limits.max), float(limits.smallest_normal)
        self._largest_whole = 2 / float(limits.eps)

    def all(self) -> list[Iterator[Finding]]:
        return [
            self._out_of_range(),
            self._masks(),
            self._guards(),
            self._faint_operands(),
            self._positions(),
            self._phases(),
            self._sizes(),
            self._cancellations(),
            self._accumulations(),
        ]

    def _range(self, value: ir.Value) -> Range:
        return self._ranges.get(name_of(value)) or Range()

    def _out_of_range(self) -> Iterator[Finding]:
        touched = (v for node in self._nodes for v in (*inputs_of(node), *node.outputs))
        for value in filter(is_float32, dict.fromkeys(touched)):
            producer, seen = value.producer(), self._range(value)
            is_growing = _is_growing(producer)
            headroom = 1 if is_constant(value) else _GROWING_HEADROOM if is_growing else _HEADROOM
            if seen.peak * headroom > self._largest:
                yield nodes_at(value), f"values reach {seen.peak:.3g}, too high for {self._name}"
            elif 0 < seen.peak < self._smallest and not _is_bias(value):
                yield nodes_at(value), f"values of {seen.peak:.3g} would underflow {self._name}"
            elif is_growing and not seen.is_seen:
                yield nodes_at(value), f"no sample showed that it fits {self._name}"

    def _masks(self) -> Iterator[Finding]:
        """A mask may hide nothing in the samples, and then its constant shows nowhere else."""
        seeds = [
            node
            for node in self._nodes
            if is_op(node, *_MASK_OPS)
            and any(is_constant(v) and -self._range(v).low > self._largest for v in inputs_of(node))
        ]
        reached = _up_to_layers(seeds, lambda n: n.successors() if is_op(n, *_MASK_OPS) else ())
        yield reached, f"a mask is too low for {self._name}"

    def _guards(self) -> Iterator[Finding]:
        """An epsilon counts only for inputs that are zero, which the samples may lack."""

        def is_guard(node: ir.Node) -> bool:
            numbers = (scalar_of(value) for value in inputs_of(node) if is_float32(value))
            is_bound = is_op(node, "Add", "Clip", "Max")
            return is_bound and any(0 < (number or 0) < self._smallest for number in numbers)

        def onward(node: ir.Node) -> Iterable[ir.Node]:
            passes_on = is_op(node, "Div", "Pow", "Reciprocal", "Sqrt", *MOVING_OPS)
            is_unary = passes_on and len(computed_floats(node)) == 1
            return node.successors() if is_guard(node) or is_unary else ()

        reached = _up_to_layers([node for node in self._nodes if is_guard(node)], onward)
        yield reached, f"an epsilon would underflow {self._name}"

    def _faint_operands(self) -> Iterator[Finding]:
        def is_faint(value: ir.Value) -> bool:
            return self._range(value).faintest < _HEADROOM**2 * self._smallest

        def sources(node: ir.Node) -> Iterable[ir.Node | None]:
            # A small difference, such as 1 - p, needs every digit of operands that are not small.
            is_difference = is_op(node, "Sub")
            return [v.producer() for v in computed_floats(node) if is_difference or is_faint(v)]

        faint = [(node, x) for node, x in _delicate_operands(self._nodes) if is_faint(x)]
        reached = _up_to_layers((value.producer() for _, value in faint), sources)
        reason = f"a divisor, root or logarithm needs values too small for {self._name}"
        yield [*(node for node, _ in faint), *reached], reason

    def _positions(self) -> Iterator[Finding]:
        readers, makers = [], []
        for node in self._nodes:
            operands = [input_at(node, i) for i in _POSITION_INPUTS.get(node.op_type, ())]
            if is_op(node, "Cast", "CastLike") and _is_integer(node.outputs[0]):
                operands = [input_at(node, 0)]
            elif is_op(node, "Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
                operands = [
                    v for v in node.inputs if v and self._range(v).peak > self._largest_whole
                ]
            if floats := [value for value in operands if value and is_float32(value)]:
                makers += [value.producer() for value in floats]
                # Resize takes its scales as float32 whatever the type of its image.
                readers += [] if is_op(node, "Resize", "Upsample") else [node]
        reached = _up_to_layers(makers, float_makers)
        yield [*readers, *reached], f"it computes an index or a position, which {self._name} blurs"

    def _phases(self) -> Iterator[Finding]:
        waves = [
            node
            for node in self._nodes
            if is_op(node, "Cos", "Sin", "Tan")
            and not all(0 < self._range(v).peak <= _LARGEST_PHASE for v in inputs_of(node))
        ]
        reached = reachable(waves, lambda node: () if is_layer(node) else float_makers(node))
        nodes = (
            node
            for node in reached
            if not is_layer(node) or self._range(node.outputs[0]).peak > _LARGEST_PHASE
        )
        yield nodes, f"it computes the phase of a wave, which {self._name} blurs"

    def _sizes(self) -> Iterator[Finding]:
        """Sizes grow with the input, however small the samples were."""
        sizes: set[ir.Value] = set()
        for node in self._nodes:
            computed = [value for value in inputs_of(node) if not is_constant(value)]
            is_derived = computed and sizes.issuperset(computed) and not is_layer(node)
            if is_op(node, "Shape", "Size") or (is_derived and _keeps_sizes(node)):
                sizes.update(node.outputs)
        for value in (v for node in self._nodes for v in node.outputs if v in sizes):
            if is_float32(value):
                yield (
                    nodes_at(value),
                    f"it computes with a tensor's size, which may pass {self._name}",
                )

    def _cancellations(self) -> Iterator[Finding]:
        for node in self._nodes:
            if is_op(node, "Add", "Sub"):
                detail = self._range(node.outputs[0]).peak
            elif is_op(node, *_CENTERING_OPS) and (operands := computed_floats(node)):
                detail = self._range(operands[0]).high - self._range(operands[0]).low
            else:
                continue
            floor = _CANCELLATION * detail
            if floor > 0 and any(self._range(v).peak > floor for v in computed_floats(node)):
                reason = f"an offset dwarfs the signal, and {self._name} has too few digits"
                yield self._carriers(node, floor), reason

    def _accumulations(self) -> Iterator[Finding]:
        """Each update is rounded in turn, and ONNX Runtime's CPU kernels refuse the type."""
        scatters = (node for node in self._nodes if is_op(node, "ScatterElements", "ScatterND"))
        reducing = (n for n in scatters if n.attributes.get_string("reduction", "none") != "none")
        yield reducing, f"it accumulates in place, which needs more digits than {self._name} has"

    def _carriers(self, start: ir.Node, floor: float) -> list[ir.Node]:
        """Return `start` and the nodes that bring it values above `floor`."""

        def sources(node: ir.Node) -> Iterable[ir.Node | None]:
            large = (value for value in computed_floats(node) if self._range(value).peak > floor)
            return () if is_layer(node) else [value.producer() for value in large]

        return reachable([start], sources)


def _up_to_layers(
    seeds: Iterable[ir.Node | None], sources: Callable[[ir.Node], Iterable[ir.Node | None]]
) -> list[ir.Node]:
    """Follow `sources` up to the nearest layers, and leave those out."""
    reached = reachable(seeds, lambda node: () if is_layer(node) else sources(node))
    return [node for node in reached if not is_layer(node)]


def _delicate_operands(nodes: Iterable[ir.Node]) -> Iterator[tuple[ir.Node, ir.Value]]:
    for node in nodes:
        if not is_op(node, *_DELICATE_INPUTS):
            continue
        if is_op(node, "Pow") and (scalar_of(input_at(node, 1)) or 0) >= 1:
            continue
        if (value := input_at(node, _DELICATE_INPUTS[node.op_type])) and is_float32(value):
            yield node, value


def _is_growing(node: ir.Node | None) -> bool:
    is_square = is_op(node, "Mul") and node.inputs[0] is node.inputs[1]
    return is_square or is_op(node, *_GROWING_OPS)


def _is_bias(value: ir.Value) -> bool:
    """A tiny bias is lost beside its layer's products in any type."""
    return is_constant(value) and all(is_layer(node) and i == 2 for node, i in value.uses())


def _is_integer(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_integer()


def _keeps_sizes(node: ir.Node) -> bool:
    """Tell whether sizes go into the result's values, rather than into its shape or its indices."""
    moves_values = is_op(node, "Resize", *MOVING_OPS - {"Concat"})
    return not (is_op(node, "ConstantOfShape") or (moves_values and is_constant(node.inputs[0])))
