"""Views of the answers that cover a whole picture: a mask, or one subject's key points."""

import numpy as np

from onnxq.analysis.answers import Change
from onnxq.analysis.reporting.samples.canvas import Canvas
from onnxq.analysis.reporting.samples.context import Context
from onnxq.analysis.reporting.samples.contrast import Answer, Contrast, Line
from onnxq.analysis.reporting.samples.pictures import colour_of, mask_url
from onnxq.passes.core.graph import Array

_MOST_NAMED = 4
# A subject may reach out of the picture by this share of it.
_MARGIN = 0.25


def masks(change: Change, context: Context) -> Contrast:
    expected, actual = change.expected, change.actual
    changed = expected != actual
    classes, counts = np.unique([expected[changed], actual[changed]], return_counts=True)
    moved = sorted(classes[np.argsort(-counts)[:_MOST_NAMED]].tolist())

    def answer(mask: Array) -> Answer:
        lines = [
            Line(f"{context.class_name(n)}: {np.mean(mask == n):.1%}", colour=colour_of(n))
            for n in moved
        ]
        return Answer(lines, mask=mask_url(mask, changed))

    height, width = (context.run_of(change).image_shape or expected.shape)[-2:]
    note = f"{changed.sum():,} of {changed.size:,} pixels changed"
    return Contrast(note, [answer(expected), answer(actual)], width / height, ("masks", "shares"))


def key_points(change: Change, context: Context) -> Contrast:
    """Coordinates that are neither shares of the picture nor its pixels are only listed."""
    before, after = change.expected.places, change.actual.places
    shape = context.run_of(change).image_shape
    size = np.array(shape[:0:-1] if shape else (1, 1))
    are_shares = _lie_in(before, 1)
    is_drawn = shape is not None and (are_shares or _lie_in(before, size))
    if is_drawn and are_shares:
        before, after = before * size, after * size
    is_same = (before == after).all(1) | (np.isnan(before) & np.isnan(after)).all(1)
    distances = np.where(is_same, 0, np.nan_to_num(np.hypot(*(after - before).T), nan=np.inf))
    named = [x for x in np.argsort(-distances, kind="stable")[:_MOST_NAMED] if distances[x]]
    answers = []
    for places, earlier in ((before, None), (after, before)):
        canvas, lines = Canvas(*size), []
        canvas.points(places, earlier)
        for number in named:
            is_seen = not np.isnan(places[number]).any()
            text = "at x {:.4g}, y {:.4g}".format(*places[number]) if is_seen else "is not seen"
            lines.append(Line(f"point {number} {text}"))
            if is_seen:
                canvas.badge("kept", str(number), places[number])
        answers.append(canvas.answer(lines) if is_drawn else Answer(lines))
    note = f"{np.sum(~is_same)} of {len(is_same)} points changed"
    if not is_drawn:
        return Contrast(note, answers)
    if farthest := distances[np.isfinite(distances)].max(initial=0):
        note += f", by up to {farthest:.3g} pixels"
    return Contrast(note, answers, size[0] / size[1], ("points",))


def _lie_in(places: Array, size: Array | int) -> bool:
    return not np.any(np.abs(places / size - 0.5) > 0.5 + _MARGIN)
