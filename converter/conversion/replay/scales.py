"""The scales that a saved plan fixes."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from onnxq.conversion.replay import schema
from onnxq.passes.core.errors import OnnxqError, did_you_mean
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.graph import name_of, values_by_name
from onnxq.passes.core.layers import kernel_output, layers_of
from onnxq.passes.core.plan import ActivationPlan, Plan


class PinnedScales:
    def __init__(self, document: schema.Document, label: str) -> None:
        self._label = label
        listed: dict[str, schema.Scale] = {}
        under_layers = (entry for layer in document.layers for entry in layer.scales)
        for entry in (*under_layers, *document.other_scales):
            if [entry.scale is not None, entry.dynamic, entry.same_as is not None].count(True) != 1:
                raise self._error(entry, "needs exactly one of 'scale', 'dynamic' and 'same_as'")
            if listed.setdefault(entry.tensor, entry) is not entry:
                raise self._error(entry, "is listed twice. Keep one")
        sources = {name: self._source_of(entry, listed) for name, entry in listed.items()}
        self._scales = {name: source for name, source in sources.items() if source}
        followed = (entry.same_as for entry in listed.values() if entry.same_as is not None)
        self._names = [*listed, *followed, *document.silent_tensors]

    def forget(self, folded: Collection[str]) -> None:
        self._names = [name for name in self._names if name not in folded]
        self._scales = {name: x for name, x in self._scales.items() if name not in folded}

    def check_names(self, model: ir.Model) -> None:
        known = values_by_name(model)
        for name in (name for name in self._names if name not in known):
            raise OnnxqError(
                f"{self._label} names the tensor {name!r}, which the model lacks."
                f"{did_you_mean(name, known)} Mend the name, or remove the entry."
            )
        layers = layers_of(model).values()
        weights = {x.weight for x in layers} - {value for x in layers for value in x.inputs}
        for entry in (x for name, x in self._scales.items() if known[name] in weights):
            raise self._error(entry, "is a weight's, and those are fitted again. Remove it")
        # A rectifier joins the kernel before it once no Shape reads between them. An older plan
        # has a scale for the kernel's own result, whose range covers the rectifier's.
        for name, entry in list(self._scales.items()):
            if (node := known[name].producer()) and len(node.outputs) == 1:
                self._scales.setdefault(name_of(kernel_output(node)), entry)

    def pin(self, plan: Plan, measured: Collection[str]) -> None:
        """An edit may give a tensor another format. It is then measured, or keeps its range."""
        for name, rounding in plan.activations.items():
            source = plan.activations.get(rounding.shares_scale_with or "")
            entry = None if rounding.is_fixed else self._scales.get(name)
            if entry and (entry.format in (None, rounding.format) or name not in measured):
                self._pin(rounding, entry)
            elif source:
                rounding.scale, rounding.zero_point = source.scale, source.zero_point

    def require_all(self, plan: Plan, measured: Collection[str]) -> None:
        """An edit may round a tensor that the first run did not."""
        for name, rounding in plan.activations.items():
            is_own = not (rounding.is_dynamic or rounding.is_fixed or rounding.shares_scale_with)
            if is_own and name not in measured and name not in self._scales:
                reader = f" of {plan.layers[rounding.layer].alias}" if rounding.layer else ""
                raise OnnxqError(
                    f"{self._label} has no scale for the tensor {name!r}{reader}. "
                    "Pass --data to measure it, or add one."
                )

    def _pin(self, rounding: ActivationPlan, entry: schema.Scale) -> None:
        grid = FORMATS[entry.format or rounding.format]
        if entry.scale is None:
            # A static tensor's readers and neighbours were planned around its stored range.
            if not rounding.is_dynamic:
                raise self._error(entry, "cannot be dynamic under the plan's settings")
            return
        low, high = (0, 0) if grid.is_symmetric else (grid.lowest, grid.highest)
        if not low <= entry.zero_point <= high:
            allowed = f"{low} to {high}" if high else "only 0"
            raise self._error(
                entry, f"has zero point {entry.zero_point}; {grid.name} takes {allowed}"
            )
        rounding.is_dynamic = False
        scale, zero_point = FORMATS[rounding.format].spanning(grid, entry.scale, entry.zero_point)
        rounding.scale, rounding.zero_point = float(np.float32(scale)), int(zero_point)

    def _source_of(
        self, entry: schema.Scale, listed: dict[str, schema.Scale]
    ) -> schema.Scale | None:
        """Return None if the entry follows one that was removed, to be measured again."""
        source: schema.Scale | None = entry
        passed = set()
        while source and source.same_as is not None:
            if source.same_as in passed:
                raise self._error(entry, "is in a circle of 'same_as'. Give one a scale")
            passed.add(source.same_as)
            source = listed.get(source.same_as)
        return source

    def _error(self, entry: schema.Scale, problem: str) -> OnnxqError:
        return OnnxqError(f"{self._label}: the scale of {entry.tensor!r} {problem}.")
