"""The user's samples, with how to read them, as one object."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import tee

import onnx_ir as ir

from onnxq.data.batches import Batch, batched
from onnxq.data.config import DataConfig
from onnxq.data.draw import IN_ORDER, Draw
from onnxq.data.files import file_samples
from onnxq.data.inputs import InputSpec, default_specs, input_specs
from onnxq.data.recordings import Feeds, Recording, is_recording
from onnxq.data.samples import array_samples
from onnxq.data.split import up_to
from onnxq.data.stacks import Sample
from onnxq.io.load import LoadedModel
from onnxq.io.remote.urls import Location, located, shown
from onnxq.io.spool import Spool
from onnxq.passes.core.defaults import overridable_inputs
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import name_of


@dataclass(frozen=True)
class DataSource:
    config: DataConfig
    reads_annotations: bool = False
    """Whether boxes and masks are read. A fault in them must not stop what has no use for them."""
    defaults: Sequence[InputSpec] = ()
    """The inputs with a stored default. Only arrays with names can give them."""
    models: Sequence[LoadedModel] = ()
    """Of a recording, the feeds of the first of these that it has any for are read."""

    @property
    def is_empty(self) -> bool:
        """Whether the user gave none, so that samples must be made up."""
        return self.config.data is None

    @property
    def is_generator(self) -> bool:
        """Whether it can be read only once."""
        return isinstance(self.config.data, Iterator)

    @property
    def file(self) -> Location | None:
        data = self.config.data
        return located(data) if isinstance(data, str | os.PathLike) else None

    @cached_property
    def recorded(self) -> Feeds | None:
        """The model's feeds, if the data is a recording."""
        if self.file and is_recording(self.file):
            return Recording(self.file).feeds_of_first(self.models)
        return None

    def inputs_of(self, model: ir.Model) -> list[InputSpec]:
        return input_specs(model, self.config.shape)

    def for_models(self, models: Sequence[LoadedModel]) -> "DataSource":
        """Return one for these models. It may give the inputs which all have a default for."""
        shared = set.intersection(*({*map(name_of, overridable_inputs(x.model))} for x in models))
        return replace(self, defaults=default_specs(models[0].model, shared), models=models)

    def batches(
        self,
        inputs: Sequence[InputSpec],
        batch_size: int = 1,
        stops: Sequence[int] = (),
        draw: Draw = IN_ORDER,
    ) -> Iterator[Batch]:
        """Yield batches, reading no sample before it is needed.

        A fixed batch axis overrides `batch_size`. A batch ends early where shapes change, and
        before each sample whose index is in `stops`. It may lack a state, which `with_states` adds.
        """
        every = [*inputs, *self.defaults]
        if self.file and not self.recorded:
            where = shown(self.file)
            samples = file_samples(self.file, every, self.config, self.reads_annotations, draw)
        elif self.reads_annotations and self.config.labels:
            raise OnnxqError("--labels is for image files. Give arrays the key `label` instead.")
        elif self.recorded:
            where, samples = shown(self.recorded.file), self.recorded.samples(every, draw)
        else:
            where, samples = "The data", array_samples(self.config.data, every, "The data", draw)
        return batched(
            (_in_its_turn(x, inputs) for x in samples), batch_size, frozenset(stops), where
        )

    def parts(
        self, inputs: Sequence[InputSpec], stops: Sequence[int], draw: Draw = IN_ORDER
    ) -> list[Spool[Batch]]:
        """Return the samples up to each of `stops`. The rest of the data is never read."""
        return up_to(self.batches(inputs, stops=stops, draw=draw), stops)

    def copies(self, count: int) -> list["DataSource"]:
        """Return sources that each start at the first sample, even if the data is a generator."""
        if not self.is_generator:
            return [self] * count
        return [replace(self, config=self.config.but(data=x)) for x in tee(self.config.data, count)]


def _in_its_turn(sample: Sample, inputs: Sequence[InputSpec]) -> Sample:
    """A sample that needs the state of the one before runs alone, if the batch size is free."""
    is_free = not any(spec.fixed_batch for spec in sample.rows)
    lacks_state = any(spec.name not in sample.feed for spec in inputs)
    return replace(sample, rows=()) if is_free and lacks_state else sample
