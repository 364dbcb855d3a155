"""Clips as samples: their features, fitted to a model's inputs."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from onnxq.data.beside import FEATURES_FILE, file_beside, json_object, read_object
from onnxq.data.clips import Clip
from onnxq.data.features import Features
from onnxq.data.inputs import FEATURES_KEY, InputSpec, check_size, listing_of
from onnxq.data.stacks import Sample
from onnxq.data.values import typed
from onnxq.io.remote.urls import shown
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array


def takes_sound(inputs: Sequence[InputSpec]) -> bool:
    return any(map(_may_be_sound, inputs))


def sound_samples(
    clips: Iterable[Clip], inputs: Sequence[InputSpec], where: str
) -> Iterator[Sample]:
    """Yield one sample a clip. Only a fixed length is padded to, since padding changes answers."""
    spec, masks = _by_role(inputs, where)
    features = _features_of(spec, where)
    for clip in clips:
        name, values = shown(clip.file), features.of_clip(clip)
        length = values.shape[-1]
        if values.ndim == 1 and spec.shape and (fixed := spec.shape[-1]):
            values = _padded(values, fixed, features.rate, spec, name)
        is_real = np.arange(values.shape[-1]) < length
        feed = {x.name: _fitted(is_real if x in masks else values, x, name) for x in inputs}
        has_rows = feed[spec.name].ndim > values.ndim
        labels = None if clip.text is None else np.array([clip.text])
        yield Sample(feed, labels, tuple(inputs) if has_rows else (), clip.name)


def _is_mask(spec: InputSpec) -> bool:
    return "attention_mask" in spec.name.lower() or spec.name.lower() == "mask"


def _may_be_sound(spec: InputSpec) -> bool:
    has_rank = spec.shape is None or 1 <= len(spec.shape) <= 3
    return spec.dtype.kind == "f" and has_rank and not (spec.is_sequence or _is_mask(spec))


def _by_role(inputs: Sequence[InputSpec], where: str) -> tuple[InputSpec, list[InputSpec]]:
    others = [spec for spec in inputs if not _is_mask(spec)]
    if len(others) != 1 or not takes_sound(others):
        takes = listing_of(inputs)
        raise OnnxqError(
            f"{where} holds sound, but the model takes {takes}. Clips fill one float input, of "
            "[batch, samples] or [batch, mels, frames], and an attention_mask. For other inputs, "
            "pass arrays in an .npz."
        )
    return others[0], [*filter(_is_mask, inputs)]


def _features_of(spec: InputSpec, where: str) -> Features:
    if spec.features:
        label = f"the model's metadata entry {FEATURES_KEY}"
        return Features.of(json_object(spec.features, label), label)
    if file := file_beside(spec.model_file, FEATURES_FILE):
        return Features.of(read_object(file), shown(file))
    model = shown(spec.model_file or "the model")
    raise OnnxqError(
        f"{where} holds sound, but no {FEATURES_FILE} is beside {model} to give its sample rate "
        "and features. Copy that file from the model's repository, or pass arrays in an .npz."
    )


def _padded(waveform: Array, length: int, rate: int, spec: InputSpec, name: str) -> Array:
    if len(waveform) > length:
        raise OnnxqError(
            f"The clip {name} is {len(waveform) / rate:.2f} s long, over the {length / rate:g} s "
            f"that the input {spec.name!r} takes ({spec}). Split it, or remove it."
        )
    check_size(spec, length)
    return np.pad(waveform, (0, length - len(waveform)))


def _fitted(values: Array, spec: InputSpec, name: str) -> Array:
    """Add the axes of the batch and of a single channel, where the input has them."""
    rank = values.ndim + 1 if spec.shape is None else len(spec.shape)
    shape = (1,) * (rank - values.ndim) + values.shape
    if not spec.accepts(shape, 0 if rank > values.ndim else None):
        raise OnnxqError(
            f"The clip {name} gives features of {list(values.shape)}, but the input {spec.name!r} "
            f"takes {spec}. Use the {FEATURES_FILE} that the model was published with."
        )
    return typed(values.reshape(shape), spec, name)
