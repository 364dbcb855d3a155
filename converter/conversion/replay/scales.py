"""The scales that a saved plan fixes."""

import onnx_ir as ir

from onnxq.conversion.replay import schema
from onnxq.passes.core.errors import OnnxqError, did_you_mean
from onnxq.passes.core.formats import FORMATS, NumberFormat
from onnxq.passes.core.graph import name_of, values_by_name
from onnxq.passes.core.layers import kernel_output, layers_of
from onnxq.passes.core.plan import PinnedScale, Plan


class SavedScales:
    def __init__(self, document: schema.Document, label: str) -> None:
        self._label, self._silent = label, document.silent_tensors
        self._listed: dict[str, schema.Scale] = {}
        under_layers = (entry for layer in document.layers for entry in layer.scales)
        for entry in (*under_layers, *document.other_scales):
            if [entry.scale is not None, entry.dynamic, entry.same_as is not None].count(True) != 1:
                raise self._error(entry, "needs exactly one of 'scale', 'dynamic' and 'same_as'")
            if self._listed.setdefault(entry.tensor, entry) is not entry:
                raise self._error(entry, "is listed twice. Keep one")

    def pinned(self, model: ir.Model, own_format: str | None) -> dict[str, PinnedScale]:
        known, layers = values_by_name(model), layers_of(model).values()
        followed = (x.same_as for x in self._listed.values() if x.same_as is not None)
        for name in (x for x in (*self._listed, *followed, *self._silent) if x not in known):
            raise OnnxqError(
                f"{self._label} names the tensor {name!r}, which the model lacks."
                f"{did_you_mean(name, known)} Mend the name, or remove the entry."
            )
        weights = {x.weight for x in layers} - {value for x in layers for value in x.inputs}
        pinned = {}
        for name, entry in self._listed.items():
            if known[name] in weights:
                raise self._error(entry, "is a weight's, and those are fitted again. Remove it")
            if own_format and (source := self._source_of(entry)) and source.scale is not None:
                grid = FORMATS[source.format or own_format]
                self._check_zero_point(source, grid)
                pinned[name] = PinnedScale(grid.name, source.scale, source.zero_point)
        # The range of a kernel's own result covers that of a rectifier which joins the kernel.
        for name, scale in list(pinned.items()):
            node = known[name].producer()
            if node and len(node.outputs) == 1 and kernel_output(node).name not in self._listed:
                pinned.setdefault(name_of(kernel_output(node)), scale)
        return pinned

    def check_dynamic(self, plan: Plan) -> None:
        """A static tensor's readers and neighbours were planned around its range."""
        for name, activation in plan.activations.items():
            if (entry := self._listed.get(name)) and entry.dynamic and not activation.is_dynamic:
                raise self._error(entry, "cannot be dynamic under the plan's settings")

    def _check_zero_point(self, entry: schema.Scale, grid: NumberFormat) -> None:
        low, high = (0, 0) if grid.is_symmetric else (grid.lowest, grid.highest)
        if not low <= entry.zero_point <= high:
            allowed = f"{low} to {high}" if high else "only 0"
            raise self._error(
                entry, f"has zero point {entry.zero_point}; {grid.name} takes {allowed}"
            )

    def _source_of(self, entry: schema.Scale) -> schema.Scale | None:
        """Return None if the entry follows one that was removed, to be measured again."""
        source: schema.Scale | None = entry
        passed = set()
        while source and source.same_as is not None:
            if source.same_as in passed:
                raise self._error(entry, "is in a circle of 'same_as'. Give one a scale")
            passed.add(source.same_as)
            source = self._listed.get(source.same_as)
        return source

    def _error(self, entry: schema.Scale, problem: str) -> OnnxqError:
        return OnnxqError(f"{self._label}: the scale of {entry.tensor!r} {problem}.")
