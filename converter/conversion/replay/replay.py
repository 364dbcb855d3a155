"""A saved plan's decisions, put in place of those that the stages would make.

What a plan leaves out is decided afresh, and so is what follows from the layers' formats.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import onnx_ir as ir

from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.draft import Draft
from onnxq.conversion.planning.blocklist import fp32_blocklist
from onnxq.conversion.planning.revision import quantize_weight_only
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.replay import schema
from onnxq.conversion.replay.migration import migrated
from onnxq.conversion.replay.scales import SavedScales
from onnxq.conversion.replay.settings import replayed_scheme
from onnxq.conversion.settling import settle
from onnxq.conversion.steps.layers import place_layers
from onnxq.conversion.steps.other_weights import wide_weights
from onnxq.passes.core.errors import OnnxqError, did_you_mean
from onnxq.passes.core.formats import FLOAT_TYPES, FORMATS
from onnxq.passes.core.graph import is_op, name_of, nodes_by_name, values_by_name
from onnxq.passes.core.layers import Layer, layers_of
from onnxq.passes.core.plan import (
    ChannelFactors,
    ChannelOffsets,
    LayerPlan,
    Reason,
    Rotation,
    Standardization,
    WeightPlan,
)
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.targets.shapes import fitting_block_size

_EDITED = "set in the plan"
_UNSCALED = Reason("accuracy", "the plan has no scale for it, and there is no --data")


class Replay:
    def __init__(self, config: ConvertConfig, document: schema.Document, label: str) -> None:
        self._document, self._label, self.sampling = document, label, document.settings
        self.scheme = scheme = replayed_scheme(config, document.settings, label)
        names = set()
        for layer in document.layers:
            self._check_precision(layer)
            if layer.name in names:
                raise OnnxqError(f"{label} lists the layer {layer.name!r} twice. Keep one.")
            names.add(layer.name)
        precisions = [PRECISIONS[layer.precision] for layer in document.layers]
        has_fp16 = document.settings.has_fp16_layers or PRECISIONS["fp16"] in precisions
        self.scheme = replace(
            scheme,
            has_fp16_layers=scheme.has_fp16_layers or has_fp16,
            least_opset=max((FORMATS[x.weights].opset for x in precisions if x.weights), default=0),
        )
        self.scheme.require_opset(self.scheme.opset)
        content = document.model_dump(mode="json", exclude_defaults=True)
        self.digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def require_model(self, fingerprint: str, label: str) -> None:
        model = self._document.model
        if model.fingerprint not in (None, fingerprint):
            raise OnnxqError(
                f"{self._label} was made for {model.name or 'another model'}, and {label} has "
                "other nodes or weights. Pass the same model and --pass files, or convert without "
                "--plan. To use its formats and scales all the same, remove its fingerprint."
            )

    def start(self, draft: Draft) -> None:
        """Place the layers, and take the rotations. A flag may leave out further nodes."""
        model = draft.model
        self._document = document = migrated(self._document, model, self.scheme.target, self._label)
        nodes = [node.name for node in document.skipped_nodes]
        nodes += (name for entry in document.rotations for name in entry.nodes)
        self._require_known([*nodes, *document.embeddings], nodes_by_name(model), "node")
        draft.excluded = {node.name: node.reason or _EDITED for node in document.skipped_nodes}
        place_layers(draft)
        draft.plan.rotations = [Rotation(**dict(entry)) for entry in document.rotations]

    def load(self, draft: Draft) -> None:
        """Give the draft's plan all but the scales."""
        model, plan, document = draft.model, draft.plan, self._document
        layers = layers_of(model)
        self._require_known(
            (x.name for x in document.layers), layers, "layer", draft.original.aliases
        )
        for saved in document.layers:
            entry, reason = plan.layers[saved.name], _reason_of(saved)
            if self._falls_back(saved):
                # Whether a layer could be quantized at all is not for a plan to say.
                code = "unsupported" if entry.reason_code == "unsupported" else reason.code
                entry.change_to(saved.precision, reason._replace(code=code))
            elif saved.name not in draft.excluded:
                self._quantize(entry, saved)
                self._size_blocks(entry, saved.block_size, layers[saved.name])
        for name in sorted(set(document.embeddings) - set(plan.embeddings)):
            if not is_op(nodes_by_name(model)[name], "Gather"):
                raise OnnxqError(
                    f"{self._label} lists {name!r} under embeddings, but it is no look-up in a "
                    "table. Remove it there."
                )
        plan.embeddings = [name for name in plan.embeddings if name in document.embeddings]
        plan.is_sequential = document.sequential and self.scheme.steps.gptq
        plan.silent = list(document.silent_tensors)
        self._require_known(document.unexercised_tensors, values_by_name(model), "tensor")
        plan.unexercised = list(document.unexercised_tensors)
        plan.standardizations = [Standardization(**dict(x)) for x in document.standardizations]
        self._scales = SavedScales(document, self._label)
        plan.channel_factors = [ChannelFactors(**dict(x)) for x in document.channel_factors]
        plan.channel_offsets = [ChannelOffsets(**dict(x)) for x in document.channel_offsets]
        steps = ["equalization" if x.kind == "group" else "smoothing" for x in plan.channel_factors]
        steps += ["smoothing"] * bool(plan.rotations) + ["centering"] * bool(plan.channel_offsets)
        for step in steps:
            if not getattr(self.scheme.steps, step):
                raise OnnxqError(
                    f"{self._label} turns {step} off, but its scales were measured with it. "
                    f"Convert with --no-{step}, and save the plan again."
                )

    def pin_scales(self, draft: Draft) -> None:
        """The model has by now the nodes and tensors that the steps add."""
        in_float32 = (node.name for node in self._document.float32_nodes)
        self._require_known(in_float32, nodes_by_name(draft.model), "node")
        draft.plan.pinned_scales = self._scales.pinned(draft.model, self.scheme.activation_format)

    def block_overflow(self, draft: Draft) -> None:
        """Take the plan's blocklist, and add what the run that made it did not look for."""
        document, plan, scheme = self._document, draft.plan, self.scheme
        found = fp32_blocklist(draft.model, draft.statistics.ranges, FLOAT_TYPES[plan.half_type])
        in_half = {x.name: x for x in document.layers if x.precision == plan.half_type}
        if document.model.fingerprint is None:
            plan.blocklist = dict(found)
        elif not (scheme.is_cast or scheme.has_half_scales):
            checked = {name for name, layer in in_half.items() if layer.reason}
            plan.blocklist = {x: found[x] for x in plan.layers.keys() & found.keys() - checked}
        nodes = (node for node in document.float32_nodes if node.name not in in_half)
        plan.blocklist |= {node.name: node.reason or _EDITED for node in nodes}

    def complete(self, draft: Draft) -> None:
        """With no data to measure on, what the plan has no scale for stays in float if it can."""
        plan, listed = draft.plan, {layer.name for layer in self._document.layers}
        settle(draft, plan)
        while unscaled := _unscaled(draft):
            layers = layers_of(draft.model)
            for name, owner in unscaled.items():
                if owner in listed or name in plan.silent:
                    of_layer = f" of {plan.layers[owner].alias}" if owner else ""
                    raise OnnxqError(
                        f"{self._label} has no scale for the tensor {name!r}{of_layer}. "
                        "Pass --data to measure it, or add one."
                    )
                plan.silent.append(name)
                if owner:
                    quantize_weight_only(layers[owner], plan, _UNSCALED)
            settle(draft, plan)
        self._scales.check_dynamic(plan)
        plan.other_weights = self._other_weights(wide_weights(draft.model, plan, self.scheme))

    def _other_weights(self, wide: Iterable[ir.Value]) -> dict[str, WeightPlan]:
        """Return the plan's entries for those of the weights that are still `wide`."""
        scheme, names = self.scheme, set(map(name_of, wide))
        narrow = ["fp8_weight"] * scheme.precision.is_float8 + ["int8_weight", "fp16"]
        allowed = [*([scheme.precision.name] if scheme.is_cast else narrow), "fp32"]
        entries = self._document.other_weights
        for entry in (entry for entry in entries if entry.precision not in allowed):
            raise OnnxqError(
                f"{self._label} gives the weight {entry.name!r} the precision "
                f"{entry.precision!r}. Here it is one of {', '.join(allowed)}."
            )
        return {x.name: WeightPlan(x.precision, x.reason) for x in entries if x.name in names}

    def _falls_back(self, layer: schema.Layer) -> bool:
        is_wider = layer.precision in (*FLOAT_TYPES, self.scheme.fallback)
        return is_wider and layer.precision != self.scheme.precision.name

    def _quantize(self, entry: LayerPlan, layer: schema.Layer) -> None:
        own = self.scheme.precision.name
        is_other = layer.precision != own
        if is_other and entry.precision == layer.precision:  # A step has placed it so.
            return
        if entry.precision not in (own, layer.precision) or (
            is_other and entry.weight_format is None
        ):
            raise OnnxqError(
                f"{self._label} gives {entry.alias} the precision {layer.precision}, but "
                f"{entry.reason or 'it has no stored weight'}. Give it {self.scheme.fallback}."
            )
        if is_other:
            entry.change_to(layer.precision, _reason_of(layer))
        if is_other and self.scheme.activation_format is None:
            other = Scheme.of(
                ConvertConfig.of(precision=layer.precision, target=self.scheme.target.name)
            )
            entry.weight_format, entry.block_size = other.weight_format, other.block_size

    def _size_blocks(self, entry: LayerPlan, wanted: int | None, layer: Layer) -> None:
        if entry.block_size is None:
            return
        target = self.scheme.target
        size = wanted or entry.block_size
        entry.block_size = fitting_block_size(layer, size, target.support, entry.weight_format)
        if entry.block_size is None or wanted not in (None, entry.block_size):
            remedy = f"Use {entry.block_size}" if entry.block_size else "Give it another precision"
            raise OnnxqError(
                f"{self._label} gives {entry.alias} blocks of a size that {target.title} "
                f"does not take for its weight. {remedy}."
            )

    def _check_precision(self, layer: schema.Layer) -> None:
        own = self.scheme.precision.name
        in_half = [] if self.scheme.is_cast else ["fp16"]
        others = [*self.scheme.precision.alternatives, *in_half, "fp32", self.scheme.wider]
        lacking = self.scheme.target.support.lacking_precisions
        allowed = [name for name in dict.fromkeys([own, *others]) if name not in lacking]
        if layer.block_size and not any(PRECISIONS[name].block_size for name in allowed):
            raise OnnxqError(
                f"{self._label} gives the layer {layer.name!r} a block_size, which "
                f"{own} has none of. Remove it."
            )
        if layer.precision not in allowed:
            raise OnnxqError(
                f"{self._label} gives the layer {layer.name!r} the precision {layer.precision!r}. "
                f"In a plan for {own}, a layer is one of {', '.join(allowed)}."
            )

    def _require_known(
        self,
        names: Iterable[str],
        known: Collection[str],
        kind: str,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        for name in (name for name in names if name not in known):
            meant = [real for real, alias in (aliases or {}).items() if alias == name]
            hint = f" That is the alias of {meant[0]!r}." if meant else did_you_mean(name, known)
            raise OnnxqError(
                f"{self._label} names the {kind} {name!r}, which the model lacks.{hint} "
                "Mend the name, or save a plan for this model."
            )


def _reason_of(layer: schema.Layer) -> Reason:
    return Reason(layer.reason_code or "edited", layer.reason or _EDITED)


def _unscaled(draft: Draft) -> dict[str, str | None]:
    """Return the tensors that need a scale and have none, each with its layer."""
    known = {*draft.plan.pinned_scales, *draft.statistics.token_ranges}
    return {
        name: x.layer
        for name, x in draft.plan.activations.items()
        if draft.scheme.activation_scale is None and name not in known
        if not (x.is_dynamic or x.is_fixed or x.shares_scale_with)
    }
