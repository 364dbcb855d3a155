"""The model that a conversion starts from, and that its result is scored against."""

from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import replace

import onnx_ir as ir

from onnxq.analysis.scoring import Scorer
from onnxq.conversion.advice import frozen_inputs
from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.editing.aliases import renamed
from onnxq.conversion.editing.cut import cut, describe_ends, undescribed_ends
from onnxq.conversion.editing.user_passes import load_pass
from onnxq.conversion.preparation.admission import admit
from onnxq.conversion.replay.fingerprint import fingerprint_of
from onnxq.data.inputs import input_specs
from onnxq.data.synthetic import synthetic_batches
from onnxq.io.fingerprints import Unchanged
from onnxq.io.load import LoadedModel, ModelSource, load_model
from onnxq.passes.core.defaults import defaults_of, with_defaults, without_defaults
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Feed, static_shape
from onnxq.runtime.named import Named, named_copy
from onnxq.runtime.session import Runtime
from onnxq.targets.names import target_named

# Above this, a user's pass has only changed the order of float32 sums.
_UNCHANGED_DB = 80.0


class Original:
    def __init__(
        self,
        model: ModelSource | LoadedModel,
        config: ConvertConfig,
        runtime: Runtime,
        optional: Container[str] | None = None,
    ) -> None:
        """Only the inputs in `optional` may stay so, if that is given."""
        self._passes = [*map(load_pass, config.passes)]
        self.source = source = model if isinstance(model, LoadedModel) else load_model(model)
        """As the user gave it. `loaded` and `named` are after any passes and any cut."""
        self.source_data = Unchanged(source.files[1:])
        is_edited = self._passes or config.inputs or config.outputs
        if not is_edited:
            admit(source.model, source.label)
        defaults = _kept_defaults(source.model, config).items()
        self.defaults = {name: x for name, x in defaults if optional is None or name in optional}
        """`named` lacks them, so that it takes these inputs as it does any other."""
        label = source.label
        named = named_copy(without_defaults(source.model, self.defaults), label)
        for user_pass in self._passes:
            named = renamed(user_pass.apply(named.model), named, label)
            label = f"{source.label} after the pass {user_pass.label}"
        self.loaded, self.named = source, named
        self.uncut = with_defaults(named.model, self.defaults)
        if config.inputs or config.outputs:
            named = Named(cut(named, config.inputs, config.outputs), named.aliases)
            if undescribed_ends(named.model):
                [sample] = synthetic_batches(self.uncut, input_specs(self.uncut), 1, 0, runtime)
                describe_ends(named.model, self.uncut, sample, runtime)
        if is_edited:
            self.replace_with(named, label)
            admit(self.loaded.model, label)
        self.fingerprint = fingerprint_of(self.loaded.model)

    def replace_with(self, named: Named, label: str) -> None:
        """Take this model as the original."""
        self.named = named
        model = with_defaults(named.model.clone(), self.defaults)
        self.loaded = replace(self.loaded, model=model, label=label)

    def warnings(self, scorer: Scorer) -> Iterator[str]:
        yield from frozen_inputs(self.source.model, self.defaults)
        # Every figure is against the edited model, so it would hide a pass's mistake.
        with suppress(OnnxqError):  # A pass may be what makes the model run, or change its inputs.
            score = scorer.score(self.source.model, self.source.label) if self._passes else None
            if score and score.least_db < _UNCHANGED_DB:
                yield (
                    f"--pass changed the model's answers: SQNR {score.least_db:.1f} dB. "
                    "The figures of this conversion are against the model after it."
                )


def _kept_defaults(model: ir.Model, config: ConvertConfig) -> Feed:
    """A target of static shapes cannot keep an input whose size is free."""
    is_static = target_named(config.target).preparation.needs_static_shapes
    free = {value.name for value in model.graph.inputs if is_static and static_shape(value) is None}
    return {name: default for name, default in defaults_of(model).items() if name not in free}
