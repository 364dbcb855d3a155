"""Bringing a saved plan into today's form. Its decisions hold wherever they still can."""

import logging
from collections.abc import Iterable, Mapping

import onnx_ir as ir

from onnxq.conversion.preparation.prepare import FOLDED
from onnxq.conversion.replay.schema import Document, Factors, Scale
from onnxq.passes.core.channel_groups import ChannelGroup
from onnxq.passes.core.graph import is_op, nodes_at
from onnxq.passes.core.layers import Layer, layers_of
from onnxq.passes.core.plan import PLAN_VERSION, ReasonCode
from onnxq.targets.target import Target

logger = logging.getLogger("onnxq")

# Version 1 told reasons by their text.
_CODES: dict[str | None, ReasonCode] = {"--keep-fp16": "kept"}
_FRONT_END = "a logarithm follows, and needs values far below the largest"


def migrated(old: Document, model: ir.Model, target: Target, label: str) -> Document:
    """`model` is prepared."""
    document = _without(model.meta.get(FOLDED, set()), old)
    if old.version == 1:
        return _from_version_1(document, layers_of(model), target, label)
    return document


def _without(folded: set[str], old: Document) -> Document:
    """Another release of onnxq or of onnxsim may have folded less."""

    def scales(entries: Iterable[Scale]) -> list[Scale]:
        return [entry for entry in entries if entry.tensor not in folded]

    layers = (x.model_copy(update={"scales": scales(x.scales)}) for x in old.layers)
    orphans = (scale for x in old.layers if x.name in folded for scale in x.scales)
    kept = {
        "layers": [x for x in layers if x.name not in folded],
        "other_scales": scales((*old.other_scales, *orphans)),
        "embeddings": [x for x in old.embeddings if x not in folded],
        "silent_tensors": [x for x in old.silent_tensors if x not in folded],
        "float32_nodes": [x for x in old.float32_nodes if x.name not in folded],
        "skipped_nodes": [x for x in old.skipped_nodes if x.name not in folded],
        "channel_factors": [x for x in old.channel_factors if folded.isdisjoint(x.layers)],
        "channel_offsets": [x for x in old.channel_offsets if folded.isdisjoint(x.layers)],
    }
    return old.model_copy(update=kept)


def _from_version_1(
    old: Document, layers: Mapping[str, Layer], target: Target, label: str
) -> Document:
    entries, scales = [], [*old.other_scales]
    for entry in old.layers:
        if entry.name in layers and target.obstacle(layers[entry.name].node, entry.precision):
            scales += entry.scales  # The target cannot take it, so it is decided afresh.
        else:
            entries.append(entry.model_copy(update={"reason_code": _CODES.get(entry.reason, "")}))
    exact = [x for x in old.channel_factors if not _moves_a_ceiling(x, layers)]
    if len(exact) < len(old.channel_factors):
        # No factor is over 1, so the static ranges hold the channels without them too.
        logger.warning(
            "%s equalizes channels through a Clip, which would change the model's answers. "
            "Those factors are left out. Convert without --plan for the best ranges.",
            label,
        )
    filters = [node for node in old.skipped_nodes if node.reason == _FRONT_END]
    changes = {"version": PLAN_VERSION, "layers": entries, "other_scales": scales}
    changes |= {"channel_factors": exact, "float32_nodes": old.float32_nodes + filters}
    return old.model_copy(update=changes)


def _moves_a_ceiling(entry: Factors, layers: Mapping[str, Layer]) -> bool:
    """Tell the factors that stood on both sides of a Clip, such as ReLU6."""
    if entry.kind != "group" or not (reader := layers.get(entry.layers[0])) or not reader.weight:
        return False
    group = ChannelGroup.before(reader)
    beside = (node for value in group.tensors for node in nodes_at(value))
    return not group.is_closed and any(is_op(node, "Clip") for node in beside)
