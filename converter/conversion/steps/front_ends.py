"""Filters before a logarithm, as in a log-mel front end, which must stay float32.

Rounding lays a floor of noise under the loudest band, and the logarithm makes the bands below that
floor count as much as any.
"""

from collections.abc import Iterator

import onnx_ir as ir

from onnxq.conversion.calibration.observe import Statistics
from onnxq.conversion.calibration.ranges import Range
from onnxq.conversion.draft import Draft
from onnxq.passes.core.graph import (
    MOVING_OPS,
    float_makers,
    input_at,
    inputs_of,
    is_constant,
    is_op,
    name_of,
    operand,
    reachable,
    rectifier_ceiling,
    scalar_of,
    words,
)
from onnxq.passes.core.layers import is_layer

FRONT_END = "a logarithm follows, and needs values far below the largest"
_SAMPLES = 16
# How many times its faintest value a tensor's peak may be. Synthetic noise has no faint bands.
_WIDEST_IN_HALF, _WIDEST_QUANTIZED, _WIDEST_ON_NOISE = 2**16, 2**8, 2**4
# Faint values stay faint through these. A network's activation functions are not among them.
_SPECTRAL_OPS = MOVING_OPS | words("""
    Abs Add AveragePool Cast Clip DFT Max Neg Pow ReduceL2 ReduceMean ReduceSum ReduceSumSquare STFT
    Sqrt Sub Sum
""")


def exclude_front_ends(draft: Draft) -> None:
    model, scheme, observer = draft.model, draft.scheme, draft.observer
    found = {operand(n, 0): _filters_before(n) for n in model.graph.all_nodes() if _compresses(n)}
    found = {value: nodes for value, nodes in found.items() if any(map(is_layer, nodes))}
    seen = Statistics({name_of(value): Range(tracks_faintest=True) for value in found})
    if found:
        observer.spread(_SAMPLES).observe(model, seen, "Profiling logarithms")
    widest = _WIDEST_IN_HALF if scheme.is_cast else _WIDEST_QUANTIZED
    widest = widest if scheme.has_data else _WIDEST_ON_NOISE
    nodes = {
        name_of(node): FRONT_END
        for value, filters in found.items()
        if (extent := seen.ranges[name_of(value)]).peak > widest * extent.faintest
        for node in filters
    }
    draft.excluded |= nodes
    draft.plan.blocklist |= nodes


def _compresses(node: ir.Node) -> bool:
    """A root beyond the square root stands in for the logarithm in some front ends."""
    return is_op(node, "Log") or (
        is_op(node, "Pow") and 0 < (scalar_of(input_at(node, 1)) or 0) < 0.5
    )


def _filters_before(logarithm: ir.Node) -> list[ir.Node]:
    def sources(step: tuple[ir.Node, bool]) -> Iterator[tuple[ir.Node, bool]]:
        node, is_past_layer = step[0], step[1] or is_layer(step[0])
        for maker in filter(None, float_makers(node)):
            # After the last filter a rectifier is a floor. Before it, it is a network's.
            is_rectifier = rectifier_ceiling(maker) is not None
            if (not is_past_layer) if is_rectifier else _is_spectral(maker):
                yield maker, is_past_layer

    return [node for node, _ in reachable([(logarithm, False)], sources)]


def _is_spectral(node: ir.Node) -> bool:
    if is_op(node, "Mul", "Div"):  # A gain or a square, but not a gate.
        return len({value for value in inputs_of(node) if not is_constant(value)}) == 1
    return is_layer(node) or is_op(node, *_SPECTRAL_OPS)
