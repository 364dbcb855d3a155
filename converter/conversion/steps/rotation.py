"""Rotating residual streams, so that no block of a weight has a channel that drowns the others."""

from collections import defaultdict

import onnx_ir as ir

from onnxq.conversion.draft import Draft, Step, misfit
from onnxq.conversion.planning.scheme import Scheme
from onnxq.passes.condition.rotate_stream import RotateStream
from onnxq.passes.core.channel_flow import ChannelFlow, widths_of
from onnxq.passes.core.graph import is_constant, name_of, nodes_by_name, operand
from onnxq.passes.core.layers import is_layer, layers_of
from onnxq.passes.core.metadata import Rotated
from onnxq.passes.core.plan import LayerPlan, Plan, Reason, Rotation
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.passes.core.streams import Stream, is_norm
from onnxq.passes.core.weights import size_of

# So that the added products, at 8 bits, make the stream's 4-bit weights at most 6% larger.
_LEAST_WEIGHTS_TO_AN_ADDED_ONE = 32
_ADDED_PRECISION = PRECISIONS["int8_weight"]
_ADDED = Reason("accuracy", "a rotation added it, and all of a stream passes through it")


def _choose_rotations(draft: Draft) -> None:
    """Streams of one width get one rotation, since they may share weights, as branches do."""
    widths, seen = widths_of(draft.model), set[ir.Value]()
    chosen: dict[int, list[ir.Node]] = defaultdict(list)
    for norm in filter(is_norm, draft.model.graph.all_nodes()):
        if (flow := _flow_at(norm, widths)) and operand(norm, 0) not in seen:
            stream = Stream([norm], flow)
            seen.update(stream.tensors, stream.entries)
            chosen[flow.width] += [norm] * _pays(stream, draft.plan)
    for width, norms in chosen.items():
        if _pays(Stream.sharing(norms, ChannelFlow(width, widths), draft.ties), draft.plan):
            draft.plan.rotations.append(Rotation(list(map(name_of, norms))))


def _flow_at(norm: ir.Node, widths: dict[ir.Value, int]) -> ChannelFlow | None:
    if not is_norm(norm) or is_constant(source := operand(norm, 0)):
        return None
    flow = ChannelFlow(widths.get(source, 0), widths)
    return flow if flow.width > 1 and flow.is_wide(source) else None


def _pays(stream: Stream, plan: Plan) -> bool:
    slots = (turn.slot for turn in stream.turns if is_layer(turn.slot[0]))
    weights = {operand(n, 1) for n, _ in slots if plan.layers[name_of(n)].block_size}
    added = stream.added_products * stream.width**2
    return bool(weights) and sum(map(size_of, weights)) >= _LEAST_WEIGHTS_TO_AN_ADDED_ONE * added


def _rotate(draft: Draft) -> None:
    for entry in draft.plan.rotations:
        _rotate_stream(draft, entry)
    _place_added_layers(draft)


def _rotate_stream(draft: Draft, entry: Rotation) -> None:
    nodes, widths, plan = nodes_by_name(draft.model), widths_of(draft.model), draft.plan
    norms = [nodes[name] for name in entry.nodes]
    flow, *others = (_flow_at(norm, widths) for norm in norms)
    if not flow or any(not other or other.width != flow.width for other in others):
        raise misfit("rotations", entry.nodes)
    stream = Stream.sharing(norms, flow, draft.ties)
    by_axis = defaultdict(list)
    for value, axis in stream.tensors.items():
        if value not in stream.exits:
            by_axis[axis].append(name_of(value))
    if any(set(x.tensors) & set(by_axis[-1]) for x in plan.rotated_tensors):
        raise misfit("rotations", entry.nodes)
    plan.rotated_tensors += (
        Rotated(x, axis, flow.width, entry.seed) for axis, x in by_axis.items()
    )
    turned = {name_of(turn.slot[0]) for turn in stream.turns}
    plan.rotated_layers += (name for name in plan.layers if name in turned)
    draft.edit(RotateStream(stream, entry.seed))


def _place_added_layers(draft: Draft) -> None:
    """The plan lists layers in the graph's order."""
    plan, scheme, placed = draft.plan, draft.scheme, draft.plan.layers
    narrow = _ADDED_PRECISION.name
    may_be_narrow = scheme.may_promote_layers and narrow in scheme.precision.alternatives
    plan.layers = {}
    for name, layer in layers_of(draft.model).items():
        entry = plan.layers[name] = placed.get(name) or LayerPlan(name, name, "MatMul", narrow)
        if name not in placed:
            is_narrow = may_be_narrow and not scheme.target.obstacle(layer.node, narrow)
            entry.weight_format = _ADDED_PRECISION.weights
            entry.change_to(narrow if is_narrow else scheme.wider, _ADDED)


def _is_wanted(scheme: Scheme) -> bool:
    """A norm's gain mutes loud channels. Folded into the weights, it no longer mutes their noise.

    GPTQ keeps the noise out of loud directions, while rounding to nearest loses by a rotation.
    """
    is_fitted = scheme.has_data and scheme.steps.gptq
    return scheme.block_size is not None and scheme.steps.smoothing and is_fitted


ROTATION = Step(_choose_rotations, _is_wanted, change=_rotate)
