"""Whether labels fit the original's answers. Those that do not cannot show what a model loses."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

Meetings = Counter[tuple[int, int]]
"""How often a label falls on each of the original's classes, by (label, class)."""

# Of the way from a guess's score to a perfect one. Models in use go a third of it or more.
LEAST_SKILL = 0.1
# On few samples a guess can be that lucky. More is then asked, but no more than a weak model has.
_LEAST_DEVIATIONS, _CLEAR_SKILL = 2, 0.25
# A rare class can be missed a few times by a sound model, which then scores as a guess does.
_FEWEST_MISSES = 8
# Any label meets some class once or twice, so a new number must gain more than that.
_LUCKY_MEETINGS = 2
_LEAST_GAIN = 0.1
_SHIFTS = {1: "Add 1 to them", -1: "Subtract 1 from them"}
_FEWEST_SHIFTED = 3
_SORTED = "Class names are numbered in sorted order, so none may be missing."

REMEDY = "Check that they belong to these samples, and that those are prepared as it expects."


def doubt_about_classes(meetings: Meetings) -> str:
    """Return why labels that are taken for the model's class numbers do not fit it, if so."""
    rows, labels, picks = meetings.total(), Counter[int](), Counter[int]()
    for (label, pick), count in meetings.items():
        labels[label] += count
        picks[pick] += count
    hits = _hits(meetings)
    if rows - hits < min(_FEWEST_MISSES, max(rows / 2, 1)):
        return ""
    if misnumbering := _misnumbering(meetings):
        return f"{misnumbering} {_SORTED}"
    chance = sum(count * picks[label] for label, count in labels.items()) / rows
    if len(labels) == 1:  # As at the start of sorted data. Any model's picks would be its chance.
        chance = rows / max(len(picks), 2)
    luck = _LEAST_DEVIATIONS * math.sqrt(chance * (1 - chance / rows))
    room = rows - chance
    if hits - chance <= min(max(luck, LEAST_SKILL * room), _CLEAR_SKILL * room):
        return (
            f"The original has {hits:,} of {rows:,} labels right, where guessing gets "
            f"{chance:,.0f}. {REMEDY}"
        )
    return ""


def may_be_weak(meetings: Meetings) -> bool:
    """With few samples, few classes or rare ones, a model in use can score as a guess does."""
    hits = _hits(meetings)
    best_case = hits + _LEAST_DEVIATIONS * math.sqrt(hits + 1)
    return best_case >= _CLEAR_SKILL * meetings.total() and not _misnumbering(meetings)


def _hits(meetings: Meetings) -> int:
    return sum(count for (label, pick), count in meetings.items() if label == pick)


def _misnumbering(meetings: Meetings) -> str:
    labels, hits = Counter(label for label, _ in meetings.elements()), _hits(meetings)
    gain, first, shift = max(_shifted_ends(meetings, labels), default=(0, 0, 0))
    if gain:
        return (
            f"The original has {hits:,} of {meetings.total():,} labels right, and "
            f"{hits + gain:,} if those from {first} on are off by one. {_SHIFTS[shift]}."
        )
    return other_order(meetings, {x: x for x in labels})


def other_order(meetings: Meetings, numbering: Mapping[int, int]) -> str:
    """Say so if the labels fit clearly better in another order than `numbering` gives them."""
    order, taken = dict[int, int](), set[int]()
    for label, kind in sorted(meetings, key=lambda x: (-meetings[x], numbering.get(x[0]) != x[1])):
        if label not in order and kind not in taken:
            order[label] = kind
            taken.add(kind)
    moved = [(label, kind) for label, kind in order.items() if numbering.get(label) != kind]
    before, after = (sum(meetings[pair] for pair in x.items()) for x in (numbering, order))
    lucky = sum(min(meetings[pair], _LUCKY_MEETINGS) for pair in moved)
    # Where one class is most of the labels, the others' order shows only among the misses.
    most_misses = max((meetings.total() - before) / 2, _FEWEST_MISSES)
    if after - before - lucky <= min(_LEAST_GAIN * meetings.total(), most_misses):
        return ""
    pairs = ", ".join(f"{label} is its class {kind}" for label, kind in moved[:3])
    return (
        f"The labels number the classes in another order than the original does: the label "
        f"{pairs}. Number them as the model was trained."
    )


def _shifted_ends(meetings: Meetings, labels: Counter[int]) -> Iterator[tuple[int, int, int]]:
    """Yield the gain, the first label and the shift, where the last labels fit only when shifted.

    A class that is missing moves all those after it, which may each have a single sample.
    """
    for shift in _SHIFTS:
        rows = right = shifted = classes = 0
        for label in sorted(labels, reverse=True):
            rows, right = rows + labels[label], right + meetings[label, label]
            shifted += (met := meetings[label, label + shift])
            classes += bool(met)
            if classes >= _FEWEST_SHIFTED and 2 * (shifted - right) > rows:
                yield shifted - right, label, shift
