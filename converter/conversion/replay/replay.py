"""A saved plan's decisions, put in place of those that the stages would make.

What a plan leaves out is decided afresh, and so is what follows from the layers' formats.
"""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import onnx_ir as ir

from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.planning.layers import KEPT_REASON, fall_back
from onnxq.conversion.planning.scheme import Scheme
from onnxq.conversion.planning.selection import EXCLUSIONS
from onnxq.conversion.preparation.prepare import FOLDED
from onnxq.conversion.replay import schema
from onnxq.conversion.replay.file import read_plan
from onnxq.conversion.replay.scales import PinnedScales
from onnxq.conversion.replay.settings import Sampling, replayed_scheme
from onnxq.passes.core.channel_groups import ChannelGroup
from onnxq.passes.core.errors import OnnxqError, did_you_mean
from onnxq.passes.core.formats import FLOAT_TYPES, FORMATS
from onnxq.passes.core.graph import is_op, name_of, nodes_by_name
from onnxq.passes.core.layers import Layer, layers_of
from onnxq.passes.core.plan import ChannelFactors, ChannelOffsets, LayerPlan, Plan, WeightPlan
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.runtime.named import Named
from onnxq.targets.shapes import fitting_block_size

logger = logging.getLogger("onnxq")

_EDITED = "set in the plan"


class Replay:
    def __init__(self, config: ConvertConfig) -> None:
        self._document, self._label = document, label = read_plan(config.plan)
        scheme = replayed_scheme(config, document.settings, label)
        self.scheme = replace(
            scheme, is_first_release=document.other_weights is None, is_replay=True
        )
        self.sampling: Sampling = document.settings
        self.scales = PinnedScales(document, label)
        self._layers: dict[str, schema.Layer] = {}
        for layer in document.layers:
            self._check_precision(layer)
            if self._layers.setdefault(layer.name, layer) is not layer:
                raise OnnxqError(f"{label} lists the layer {layer.name!r} twice. Keep one.")
        if (kept := self.kept_in_fp16) and not config.keep_fp16:
            self.scheme = replace(self.scheme, config=self.scheme.config.but(keep_fp16=kept))

    @property
    def text(self) -> str:
        return self._document.model_dump_json(
            exclude={"other_weights"} if self.scheme.is_first_release else None
        )

    @property
    def opset(self) -> int:
        weights = {PRECISIONS[layer.precision].weights for layer in self._layers.values()}
        return max((FORMATS[name].opset for name in weights if name), default=0)

    @property
    def kept_in_fp16(self) -> int:
        """Count the layers that `--keep-fp16` or an edit gave that type."""
        scheme = self.scheme
        in_half = [x for x in self._layers.values() if x.precision == "fp16" and not scheme.is_cast]
        return sum(x.reason == KEPT_REASON or scheme.fallback != "fp16" for x in in_half)

    def blocklist(self, found: Mapping[str, str], plan: Plan) -> dict[str, str]:
        """Return the plan's blocklist, and those of `found` that the first run did not look for."""
        document, scheme = self._document, self.scheme
        in_half = {x.name: x for x in self._layers.values() if x.precision in ("fp16", "bf16")}
        nodes = (node for node in document.float32_nodes if node.name not in in_half)
        pinned = {node.name: node.reason or _EDITED for node in nodes}
        if document.model.fingerprint is None:
            return dict(found) | pinned
        if scheme.is_cast or scheme.has_half_scales:
            return pinned
        checked = {name for name, layer in in_half.items() if layer.reason}
        return {name: found[name] for name in plan.layers.keys() & found.keys() - checked} | pinned

    def require_model(self, fingerprint: str, label: str) -> None:
        model = self._document.model
        if model.fingerprint not in (None, fingerprint):
            raise OnnxqError(
                f"{self._label} was made for {model.name or 'another model'}, and {label} has "
                "other nodes or weights. Pass the same model and --pass files, or convert without "
                "--plan. To use its formats and scales all the same, remove its fingerprint."
            )

    def exclusions(self, prepared: Named, flagged: Mapping[str, str]) -> dict[str, str]:
        """Check every name, and return the nodes that the plan or a flag leaves out."""
        self._forget(prepared.model.meta.get(FOLDED, set()))
        document = self._document
        self._require_known(self._layers, layers_of(prepared.model), "layer", prepared.aliases)
        nodes = [node.name for node in (*document.float32_nodes, *document.skipped_nodes)]
        self._require_known([*nodes, *document.embeddings], nodes_by_name(prepared.model), "node")
        self._layers = {
            name: layer
            for name, layer in self._layers.items()
            if name not in flagged or self._falls_back(layer)
        }
        floats = (layer for layer in self._layers.values() if self._falls_back(layer))
        skipped = {layer.name: layer.reason for layer in floats if layer.reason in EXCLUSIONS}
        skipped |= {node.name: node.reason or _EDITED for node in document.skipped_nodes}
        return skipped | dict(flagged)

    def shape_draft(self, plan: Plan, model: ir.Model) -> None:
        """Give `plan` what must be known before its weights are fitted."""
        document, layers = self._document, layers_of(model)
        for name, layer in self._layers.items():
            # An earlier release may have quantized a layer that the target cannot take.
            is_barred = self.scheme.target.obstacle(layers[name].node, layer.precision)
            if not (self._falls_back(layer) or is_barred):
                self._quantize(plan.layers[name], layer)
                self._size_blocks(plan.layers[name], layer.block_size, layers[name])
        for name in sorted(set(document.embeddings) - set(plan.embeddings)):
            if not is_op(nodes_by_name(model)[name], "Gather"):
                raise OnnxqError(
                    f"{self._label} lists {name!r} under embeddings, but it is no look-up in a "
                    "table. Remove it there."
                )
        plan.embeddings = [name for name in plan.embeddings if name in document.embeddings]
        plan.silent = list(document.silent_tensors)
        exact = [x for x in document.channel_factors if not _moves_a_ceiling(x, layers)]
        if len(exact) < len(document.channel_factors):
            # No factor is over 1, so the stored ranges hold the channels without them too.
            logger.warning(
                "%s equalizes channels through a Clip, which would change the model's answers. "
                "Those factors are left out. Convert without --plan for the best ranges.",
                self._label,
            )
        plan.channel_factors = [ChannelFactors(**dict(entry)) for entry in exact]
        plan.channel_offsets = [ChannelOffsets(**dict(entry)) for entry in document.channel_offsets]
        steps = ["equalization" if x.kind == "group" else "smoothing" for x in plan.channel_factors]
        for step in steps + ["centering"] * bool(plan.channel_offsets):
            if step not in self.scheme.steps:
                raise OnnxqError(
                    f"{self._label} turns {step} off, but its scales were measured with it. "
                    f"Convert with --no-{step}, and save the plan again."
                )

    def other_weights(self, wide: Iterable[ir.Value]) -> dict[str, WeightPlan]:
        """Return the plan's entries for those of the weights that are still `wide`."""
        scheme, names = self.scheme, set(map(name_of, wide))
        narrow = ["fp8_weight"] * scheme.precision.is_float8 + ["int8_weight", "fp16"]
        allowed = [*([scheme.precision.name] if scheme.is_cast else narrow), "fp32"]
        entries = self._document.other_weights or []
        for entry in (entry for entry in entries if entry.precision not in allowed):
            raise OnnxqError(
                f"{self._label} gives the weight {entry.name!r} the precision "
                f"{entry.precision!r}. Here it is one of {', '.join(allowed)}."
            )
        return {x.name: WeightPlan(x.precision, x.reason) for x in entries if x.name in names}

    def apply_fallbacks(self, plan: Plan) -> None:
        """This comes after fitting, as it did in the first run, so the weights come out alike."""
        for name, layer in self._layers.items():
            if self._falls_back(layer):
                fall_back(plan.layers[name], layer.precision, layer.reason or _EDITED)

    def _forget(self, folded: set[str]) -> None:
        """A plan may be from a release that folded less."""
        old = self._document
        self._layers = {name: x for name, x in self._layers.items() if name not in folded}
        kept = {
            "embeddings": [x for x in old.embeddings if x not in folded],
            "silent_tensors": [x for x in old.silent_tensors if x not in folded],
            "float32_nodes": [x for x in old.float32_nodes if x.name not in folded],
            "skipped_nodes": [x for x in old.skipped_nodes if x.name not in folded],
            "channel_factors": [x for x in old.channel_factors if folded.isdisjoint(x.layers)],
            "channel_offsets": [x for x in old.channel_offsets if folded.isdisjoint(x.layers)],
        }
        self._document = old.model_copy(update=kept)
        self.scales.forget(folded)

    def _falls_back(self, layer: schema.Layer) -> bool:
        is_wider = layer.precision in (*FLOAT_TYPES, self.scheme.fallback)
        return is_wider and layer.precision != self.scheme.precision.name

    def _quantize(self, entry: LayerPlan, layer: schema.Layer) -> None:
        own = self.scheme.precision.name
        is_other = layer.precision != own
        if entry.precision != own or (is_other and entry.weight_format is None):
            raise OnnxqError(
                f"{self._label} gives {entry.alias} the precision {layer.precision}, but "
                f"{entry.reason or 'it has no stored weight'}. Give it {self.scheme.fallback}."
            )
        if is_other:
            entry.precision, entry.reason = layer.precision, layer.reason or _EDITED
            entry.rounds_inputs = False
        if is_other and self.scheme.activation_format is None:
            other = Scheme.of(
                ConvertConfig.of(precision=layer.precision, target=self.scheme.target.name)
            )
            entry.weight_format, entry.block_size = other.weight_format, other.block_size

    def _size_blocks(self, entry: LayerPlan, wanted: int | None, layer: Layer) -> None:
        if entry.block_size is None:
            return
        target = self.scheme.target
        entry.block_size = fitting_block_size(layer, wanted or entry.block_size, target)
        if entry.block_size is None or wanted not in (None, entry.block_size):
            remedy = f"Use {entry.block_size}" if entry.block_size else "Give it another precision"
            raise OnnxqError(
                f"{self._label} gives {entry.alias} int4 blocks of a size that {target.title} "
                f"does not take for its weight. {remedy}."
            )

    def _check_precision(self, layer: schema.Layer) -> None:
        own = self.scheme.precision.name
        in_half = [] if self.scheme.is_cast else ["fp16"]
        others = [*self.scheme.precision.alternatives, *in_half, "fp32"]
        others = [self.scheme.fallback] if self.scheme.is_integer_only else others
        allowed = list(dict.fromkeys([own, *others]))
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


def _moves_a_ceiling(entry: schema.Factors, layers: Mapping[str, Layer]) -> bool:
    """Tell the factors that releases up to 0.3 put on both sides of a Clip, such as ReLU6."""
    if entry.kind != "group" or not (reader := layers.get(entry.layers[0])) or not reader.weight:
        return False
    group = ChannelGroup.before(reader)
    beside = (node for value in group.tensors for node in (value.producer(), *value.consumers()))
    return not group.is_closed and any(is_op(node, "Clip") for node in beside)
