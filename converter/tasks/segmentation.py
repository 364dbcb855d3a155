"""Semantic segmentation: one class for each pixel."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.graph import Array, is_array, is_op, operand
from onnxq.tasks.classification import holds_scores
from onnxq.tasks.evidence import decided_share, sigmoid
from onnxq.tasks.mean_iou import MOST_CLASSES, Mask, MeanIoU
from onnxq.tasks.probe import Probe, Run, is_named_like
from onnxq.tasks.task import LabelMeter, Task, balanced, shares

_LARGEST_STRIDE = 16
_WHITE = 255
# The share of all pixels at which a class counts half towards the verdict.
_HALF_AREA = 0.002
# Features come in multiples of this, which few sets of classes do.
_WIDTH_STEP = 16
# The share of a mask's pixels that are near 0 or 1: at the least, and where that proves a mask.
_BLURRED, _SHARP = 0.5, 0.9
_LOGIT_OPS = ("Conv", "ConvTranspose", "Add")
_UNIONS, _AREAS, _WEIGHED = (slice(n * MOST_CLASSES, (n + 1) * MOST_CLASSES) for n in range(3))


class Segmentation(Task):
    name = "segmentation"
    needs = "an output of [rows, classes, height, width], channels first or last, or a mask"
    units = "pixels"
    measure = "the mean IoU, where close calls and tiny classes count less,"
    good, broken = 96.0, 70.0

    def __init__(self, probe: Probe, output: str, axis: int | None) -> None:
        """`axis` has the classes. With none, the output is class numbers, or is cut in two."""
        super().__init__(output, assumption=f"{output} has a class for each pixel")
        self._axis, self._cut, first = axis, None, probe.first.outputs[output]
        self._classes: int | None = 2
        self._are_logits = output in probe.floats and not probe.is_unit(output)
        if axis is not None:
            self._classes = first.shape[axis]
        elif probe.last_step(output) == "ArgMax":
            self._classes = _choices_of(next(x for x in probe.trail(output) if is_op(x, "ArgMax")))
        elif output in probe.floats:
            self._cut = 0.0 if self._are_logits else 0.5
        elif first.dtype == bool or np.unique(probe.values(output)).tolist() == [0, _WHITE]:
            self._cut = 0.0
        else:
            self._classes = None

    @classmethod
    def fit(cls, probe: Probe, is_named: bool) -> Self | None:
        image = probe.first.image_shape
        for name, output in (probe.floats | probe.first.outputs).items():
            if not is_array(output, "fiub") or output.ndim not in (3, 4) or not output.size:
                continue
            shape = output.shape if output.ndim == 4 else (len(output), 1, *output.shape[1:])
            planes = {1: shape[2:], 3: shape[1:3]} if output.ndim == 4 else {1: shape[2:]}
            axes = [axis for axis in planes if image and _is_map_of(planes[axis], image[1:])]
            axis = min(axes or planes, key=shape.__getitem__)
            if shape[axis] > MOST_CLASSES:
                continue
            is_map = axes and image and _holds_classes(probe, name, shape[axis], image[0])
            if is_named or is_map:
                task = cls(probe, name, axis if shape[axis] > 1 else None)
                # Depth, flow and heat maps have these forms too.
                task.is_guess = not (is_named or task._is_sure(probe))
                return task
        return None

    def _is_sure(self, probe: Probe) -> bool:
        [name] = self.reads
        if name not in probe.floats:
            return True
        if self._axis is not None:
            return holds_scores(probe, name, probe.rows(name, self._axis), "seg")
        values = probe.values(name)
        return decided_share(values if self._cut else sigmoid(values)) >= _SHARP

    def decode(self, run: Run) -> list[Mask]:
        output = run.outputs[self.reads[0]]
        if self._axis is not None:
            scores = np.moveaxis(output, self._axis, 1)
            return list(map(Mask, scores.argmax(1).astype(np.uint8), scores))
        if output.ndim == 4:
            output = output[:, 0] if output.shape[1] == 1 else output[..., 0]
        masks = (output if self._cut is None else output > self._cut).astype(np.uint8)
        if output.dtype.kind != "f" or self._cut is None:
            return list(map(Mask, masks))
        other = np.zeros_like(output) if self._are_logits else 1 - output
        return list(map(Mask, masks, np.stack([other, output], 1)))

    def tally_one(self, expected: Mask, actual: Mask) -> Array:
        """The columns: each class's union, its area in the original, and its union again.

        In the last, a pixel that changes costs what it takes from the original's probability.
        """
        is_changed = expected.classes != actual.classes
        old, new = expected.classes[is_changed], actual.classes[is_changed]
        costs = np.ones(old.shape)
        if expected.scores is not None:
            own, other = (expected.scores[:, is_changed][x, np.arange(len(x))] for x in (old, new))
            costs -= np.nan_to_num(np.exp(other - own) if self._are_logits else other / own).clip(
                0, 1
            )
        area = _areas(expected.classes)
        both, union = area - _areas(old), area + _areas(new)
        kept = union - _areas(old, costs) - _areas(new, costs)
        return np.array([np.concatenate([both, both, kept]), np.concatenate([union, area, union])])

    def agreement(self, totals: Array) -> Array:
        return balanced(shares(totals)[..., _UNIONS], totals[..., 1, _AREAS], 0)

    def quality(self, totals: Array) -> Array:
        areas = totals[..., 1, _AREAS]
        half = _HALF_AREA * areas.sum(-1, keepdims=True)
        return balanced(shares(totals)[..., _WEIGHED], areas, half)

    def brief(self, answer: Mask) -> Array:
        return answer.classes

    def count(self, totals: Array) -> float:
        return float(totals[1, _AREAS].sum())

    def in_words(self, agreement: str, totals: Array) -> str:
        classes = int(np.count_nonzero(totals[1, _AREAS]))
        masks = f"the masks of {classes} class{'es' * (classes > 1)}"
        return f"{masks} overlap the original's with a mean IoU of {agreement}"

    def is_telling(self, totals: Array) -> bool:
        return int(np.count_nonzero(totals[1, _AREAS])) > 1

    def label_meter(self, model_label: str) -> LabelMeter:
        return MeanIoU(self._classes)


def _areas(classes: Array, weights: Array | None = None) -> Array:
    return np.bincount(classes.ravel(), weights, minlength=MOST_CLASSES)


def _choices_of(argmax: ir.Node) -> int | None:
    shape = operand(argmax, 0).shape
    size = shape[argmax.attributes.get_int("axis", 0)] if shape else None
    return size if isinstance(size, int) and size <= MOST_CLASSES else None


def _is_map_of(plane: Sequence[int], image: Sequence[int]) -> bool:
    down, across = (whole / part for whole, part in zip(image, plane, strict=True))
    return 1 <= down <= _LARGEST_STRIDE and abs(down / across - 1) < 0.1


def _holds_classes(probe: Probe, name: str, channels: int, colours: int) -> bool:
    """Restored images, depth and a backbone's features have the same form."""
    last = probe.last_step(name)
    if name not in probe.floats:
        return last in ("ArgMax", "Greater")
    if channels == 1 and probe.is_unit(name):
        labels = probe.first.batch.labels
        has_masks = is_array(labels, "biu") and labels.ndim > 2
        is_score = last == "Sigmoid" or is_named_like(name, "mask|seg")
        # A grey picture that is restored may be black and white too.
        is_restored = colours == 1 and not is_named_like(name, "mask|seg")
        is_decided = decided_share(probe.values(name)) >= _BLURRED
        return has_masks or (is_score and is_decided and not is_restored)
    if last in ("Softmax", "LogSoftmax") or is_named_like(name, "mask|seg"):
        return True
    is_narrow = channels not in (1, colours, 3) and bool(channels % _WIDTH_STEP)
    return last in _LOGIT_OPS and is_narrow
