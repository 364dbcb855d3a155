"""Warnings about inputs that calibration saw in one way only."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from onnxq.conversion.candidate import Candidate
from onnxq.data.batches import Batch
from onnxq.data.hints import weighted_sizes
from onnxq.data.inputs import InputSpec
from onnxq.data.padding import mask_inputs
from onnxq.data.state_names import is_state
from onnxq.io.spool import Spool
from onnxq.passes.core.graph import fed_inputs, name_of

_BATCH_SYMBOL = re.compile(r".*batch.*|n|b|bs", re.IGNORECASE)


def data_warnings(
    candidate: Candidate, inputs: Sequence[InputSpec], batches: Spool[Batch]
) -> Iterator[str]:
    model, scheme = candidate.draft.model, candidate.scheme
    if scheme.has_data and inputs:
        yield from _states(model, inputs, batches)
        activations = candidate.plan.activations.values()
        if scheme.activation_scale is None and not all(x.is_dynamic for x in activations):
            yield from _single_lengths(model, inputs, batches)


def _states(model: ir.Model, inputs: Sequence[InputSpec], batches: Spool[Batch]) -> Iterator[str]:
    named = {name_of(value) for value in fed_inputs(model) if is_state(value)}
    zeros = [x.name for x in inputs if (x.fed_by or x.name in named) and not x.is_sequence]
    carried: dict[str, str] = {}
    for batch in batches if zeros else ():
        carried |= batch.carries
        zeros = [name for name in zeros if not batch.feed[name].any()]
    if carried:
        pairs = ", ".join(f"{name!r} from {output!r}" for name, output in carried.items())
        yield (
            f"The recurrent state is carried from sample to sample: {pairs}. So the start of the "
            "data is run in order, as one stream. If the samples are no stream, give each the "
            "state that it has in use."
        )
    if zeros := [name for name in zeros if name not in carried]:
        yield (
            f"The recurrent state {', '.join(map(repr, zeros))} is zero in every sample, so "
            "neither the scales nor the verdict hold for any other. Unless it is always zero in "
            "use too, pass --data with the states that the model reaches."
        )


def _single_lengths(
    model: ir.Model, inputs: Sequence[InputSpec], batches: Spool[Batch]
) -> Iterator[str]:
    values = {name_of(value): value for value in fed_inputs(model)}
    sizes: dict[tuple[InputSpec, int], set[int]] = {
        (spec, axis): set() for spec in inputs for axis in _length_axes(spec, values[spec.name])
    }
    if not sizes:
        return
    masks, token_counts = mask_inputs(model), set[int]()
    for batch in batches:
        for (spec, axis), seen in sizes.items():
            seen.add(batch.feed[spec.name].shape[axis])
        for name, real in masks.items():
            if np.ndim(mask := batch.feed[name]) == 2:
                token_counts.update((mask == real).sum(1).tolist())
    if len(token_counts) > 1:  # Padding hides lengths that do vary.
        return
    # Inputs that share an axis, as ids and their mask do, are named once.
    findings: dict[object, str] = {}
    for (spec, axis), seen in sizes.items():
        if len(seen) == 1:
            name = spec.symbol(axis) or f"axis {axis}"
            findings.setdefault(
                spec.symbol(axis) or (spec, axis), f"{name} of {spec.name!r} is {min(seen)}"
            )
    if findings:
        yield (
            f"Calibration saw only one length for a dynamic axis: {', '.join(findings.values())}. "
            "The static ranges may not fit others. Pass --data with the lengths that you will "
            "use, or fix this one with --shape."
        )


def _length_axes(spec: InputSpec, value: ir.Value) -> list[int]:
    """Return the dynamic axes, but for the batch and those that a weight fixes."""
    if spec.shape is None or spec.is_sequence or spec.fed_by or is_state(value):
        return []
    dynamic = [axis for axis, size in enumerate(spec.shape) if size is None]
    batch = [axis for axis in dynamic if _BATCH_SYMBOL.fullmatch(spec.symbol(axis) or "")]
    fixed = {*(batch[:1] or [spec.batch_axis]), *weighted_sizes(value, len(spec.shape))}
    return [axis for axis in dynamic if axis not in fixed]
