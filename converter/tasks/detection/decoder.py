"""From a layout's rows to each image's detections, with every output that has a row a box."""

from collections.abc import Iterator

import numpy as np

from onnxq.data.boxes import Boxes
from onnxq.passes.core.graph import Array
from onnxq.tasks.detection.detections import Detections
from onnxq.tasks.detection.parts import Parts
from onnxq.tasks.detection.rows import Layout, Rows, image_count, image_size, in_pixels, numbers
from onnxq.tasks.probe import Probe, Run

_LEAST_SCORE = 0.01
_MOST_CANDIDATES = 1000
# Of each image, the rows that show what the columns mean.
_TELLING_ROWS = 8


class BoxDecoder:
    def __init__(self, probe: Probe, layout: Layout) -> None:
        self._layout, decoded = layout, [(run, layout.rows(run)) for run in probe.runs]
        others = [name for name in numbers(probe) if name not in layout.reads]

        def holds(name: str, form: str) -> bool:
            return all(_has_form(form, run.outputs[name], rows) for run, rows in decoded)

        forms = ("rows last", "rows", "counts")
        self._beside = {name: form for form in forms for name in others if holds(name, form)}
        live = np.concatenate([x.boxes[x.scores.max(-1) > 0] for _, x in decoded])
        self._in_pixels = in_pixels(live)
        best = [x for pair in decoded for x in self._plain(*pair, 1e-9, _TELLING_ROWS)]
        self.parts = Parts.of(probe, best, layout)
        self.reads = tuple(dict.fromkeys((*layout.reads, *self._beside, *self.parts.reads)))
        self.class_count = max(x.scores.shape[-1] for _, x in decoded)
        self._row_axes = decoded[0][1].scores.ndim - 1
        self._first_forms = self._forms(probe.first)

    def can_read(self, run: Run) -> bool:
        """Another model's list may have another length, but no other columns."""
        return self._forms(run) == self._first_forms

    def decode(self, run: Run) -> list[Detections]:
        found = self._plain(run, self._layout.rows(run), _LEAST_SCORE, _MOST_CANDIDATES)
        scale = self._scale(run)
        return [self.parts.added(x, run, image, scale) for image, x in enumerate(found)]

    def _forms(self, run: Run) -> list[tuple[int, int]]:
        maps = self.parts.reads or (self.parts.masks,)  # Their size follows the image's.
        shapes = ((name, np.shape(run.outputs[name])) for name in self.reads)
        return [
            (len(shape), shape[-1] if len(shape) > self._row_axes and name not in maps else 0)
            for name, shape in shapes
        ]

    def _scale(self, run: Run) -> Array:
        return np.array((1, 1) if self._in_pixels else image_size(run)[::-1], np.float32)

    def _plain(self, run: Run, rows: Rows, least: float, most: int) -> Iterator[Detections]:
        """Yield each image's best rows, with all that lies beside them still unread."""
        scores, extras = rows.scores.max(-1), self._extras(run, rows)
        is_list = scores.ndim == 1
        count = len(scores) if not is_list else 1 if rows.images is None else image_count(run)
        for image in range(count):
            at = slice(None) if is_list else image
            is_sound = (scores[at] >= least) & (abs(rows.boxes[at]) < 1e9).all(1)
            chosen = np.flatnonzero(is_sound & (rows.images is None or rows.images == image))
            chosen = chosen[np.argsort(-scores[at][chosen], kind="stable")[:most]]
            boxes = rows.boxes[at][chosen] * np.tile(self._scale(run), 2)
            if not self._layout.has_corners:
                boxes = np.tile(boxes[:, :2], 2) + np.tile(boxes[:, 2:], 2) * [-0.5, -0.5, 0.5, 0.5]
            by_class = rows.scores[at][chosen]
            classes = by_class.argmax(1) if rows.classes is None else rows.classes[at][chosen]
            yield Detections(
                Boxes(boxes, classes, scores[at][chosen]),
                by_class if rows.classes is None else None,
                chosen,
                {name: values[at] for name, values in extras.items()},
                self._layout.needs_suppression,
            )

    def _extras(self, run: Run, rows: Rows) -> dict[str, Array]:
        has_rest = rows.rest is not None and rows.rest.shape[-1]
        extras = {self._layout.reads[0]: np.asarray(rows.rest)} if has_rest else {}
        first = rows.scores.shape[:-1]
        for name, form in self._beside.items():
            values = run.outputs[name]
            if form == "counts":
                # Faint boxes come and go, so a count is held only to the rows that it counts.
                ratios = (np.resize(values, first[:-1]) + 1) / (_live_rows(rows) + 1)
                values = np.broadcast_to(ratios[..., None], first)
            values = values.swapaxes(1, 2) if form == "rows last" else values
            if values.shape[: len(first)] != first:  # The other model's may no longer fit.
                values = np.zeros((*first, *values.shape[len(first) :]))
            extras[name] = values
        return extras


def _has_form(form: str, output: Array, rows: Rows) -> bool:
    first = rows.scores.shape[:-1]
    if form == "counts":
        return np.array_equal(output.ravel(), _live_rows(rows).ravel())
    if form == "rows last":
        return output.ndim == 3 and output.shape[::2] == first
    return output.shape[: len(first)] == first


def _live_rows(rows: Rows) -> Array:
    return np.asarray((rows.scores.max(-1) > 0).sum(-1))
