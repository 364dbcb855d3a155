"""The layers of a model in the order in which samples reach them, for work block by block."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from functools import partial

import numpy as np
import onnx_ir as ir

from onnxq.conversion.calibration.observe import Observer
from onnxq.conversion.draft import Draft
from onnxq.data.flow import tensors_behind
from onnxq.data.padding import mask_inputs, real_tokens, without_padding
from onnxq.passes.core.editor import Editor, Pass, run_passes
from onnxq.passes.core.graph import (
    Array,
    is_constant,
    is_op,
    name_of,
    nodes_by_name,
    operand,
    subgraphs_of,
)
from onnxq.passes.core.layers import Layer, is_layer
from onnxq.passes.lower.seed_draws import SeedDraws
from onnxq.passes.simplify.inline_branches import InlineBranches
from onnxq.runtime import cores
from onnxq.runtime.track import Track


class Walk:
    """It follows the branch of each If that most samples take, and leaves out the other samples."""

    def __init__(self, draft: Draft, observer: Observer, pool: Executor) -> None:
        self._draft, self._observer, self.pool = draft, observer, pool
        self._runs: Sequence[int] = range(len(observer.batches))
        self._choices: dict[str, bool] = {}
        self.model = self.copy()
        """The float model, without those Ifs."""
        while choice := next(filter(_holds_layers, self.model.graph), None):
            self._choose(choice)
        masks = mask_inputs(draft.model) if observer.masks_padding else {}
        self._tokens = [real_tokens(observer.batches[run].feed, masks) for run in self._runs]

    def __len__(self) -> int:
        return len(self._runs)

    def copy(self, *passes: Pass) -> ir.Model:
        """Return the draft's model after these passes, with the same branches and random draws."""
        model = self._draft.model.clone()
        run_passes(model, SeedDraws(), *passes, _Choose(self._choices), InlineBranches())
        return model

    def groups(self, layers: Iterable[Layer]) -> list[list[Layer]]:
        """Return those that samples can shape. Products of one tensor see the same rows."""
        unexercised = tensors_behind(self._draft.model, self._draft.plan.unexercised)
        groups: dict[object, list[Layer]] = {}
        for layer in (layer for layer in layers if layer.is_linear_map):
            if not (is_constant(source := layer.inputs[0]) or source.name in unexercised):
                groups.setdefault(source if layer.is_product else layer, []).append(layer)
        return [*groups.values()]

    def track(
        self, model: ir.Model, stops: Sequence[Sequence[ir.Value]], *, as_written: bool = False
    ) -> Track:
        runtime, batches = self._observer.runtime, self._observer.batches
        opening = runtime.open_as_written if as_written else runtime.open_part
        open_ = partial(opening, label=self._observer.label, threads=cores.of_a_worker())
        feeds = (batches[run].feed for run in self._runs)
        return Track(model, feeds, len(self), stops, open_, self.pool)

    def seen_by(self, layer: Layer, values: Array, run: int) -> Array:
        """Return a tensor beside the layer, without padded tokens."""
        return without_padding(values, self._tokens[run] if layer.is_product else None)

    def _choose(self, choice: ir.Node) -> None:
        condition = operand(choice, 0)
        track = self.track(self.model, [[condition]])
        track.advance()
        taken = [bool(track.at(condition, run)) for run in range(track.runs)]
        self._choices[name_of(choice)] = usual = 2 * sum(taken) > len(taken)
        self._runs = [run for run, own in zip(self._runs, taken, strict=True) if own == usual]
        run_passes(self.model, _Choose(self._choices), InlineBranches())


class _Choose(Pass):
    def __init__(self, choices: dict[str, bool]) -> None:
        self._choices = choices

    def edit(self, editor: Editor) -> None:
        for name, node in nodes_by_name(editor.model).items():
            if name in self._choices:
                editor.set_input(
                    node, 0, editor.constant(node, name, np.array(self._choices[name]))
                )


def _holds_layers(node: ir.Node) -> bool:
    inner = (child for graph in subgraphs_of(node) for child in graph.all_nodes())
    return is_op(node, "If") and any(map(is_layer, inner))
