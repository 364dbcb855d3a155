"""Which weights get more bits: the few that gain most, or all that `--max-size` has room for."""

import math
from functools import partial

from onnxq.conversion.budgeting.allocation import (
    Choice,
    allocate,
    apply_choice,
    bytes_of,
    noise_of_weights,
    weights_to_allocate,
)
from onnxq.conversion.candidate import Candidate
from onnxq.conversion.draft import Draft, Step
from onnxq.conversion.settling import settle
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.layers import layers_of
from onnxq.passes.core.plan import Reason

_SENSITIVE = Reason("accuracy", "it is among the most sensitive layers")
# Of the weights. That keeps the mean near five bits. A decoder's 8-bit layers take half as long
# again, and twice its share took only 3% off SmolLM2's divergence.
_MOST_PROMOTED, _MOST_PROMOTED_IN_DECODER = 1 / 5, 1 / 16
_HAS_ROOM = Reason("budget", "--max-size has room for it")
_TRIES, _FILLED = 5, 0.997
# For the name and the record of a bias that correction may yet add.
_BIAS_BYTES = 256


class TooLargeError(OnnxqError):
    def __init__(self, limit: int, size: int) -> None:
        super().__init__(limit, size)
        self.limit, self.size = limit, size

    def __str__(self) -> str:
        unit, step = ("MB", 10**6) if self.size >= 10**6 else ("KB", 10**3)
        least = math.ceil(self.size / step * 10) / 10
        return (
            f"No result fits in --max-size {self.limit / step:g}{unit}, so nothing was written. "
            f"The smallest takes about {least:g}{unit}. Ask for at least that."
        )


def _promote_sensitive_layers(draft: Draft) -> None:
    start = {x: x.forms[0] for x in weights_to_allocate(draft, is_free=False) if len(x.forms) > 1}
    counts = [weight.count for weight in start]
    share = _MOST_PROMOTED_IN_DECODER if draft.scheme.decodes else _MOST_PROMOTED
    if min(counts, default=1) > share * sum(counts):
        return
    most_bytes = (1 - share) * bytes_of(start) + share * bytes_of({x: x.forms[1] for x in start})
    choice = allocate(start, noise_of_weights(draft, [*start]), most_bytes)
    apply_choice(choice, _SENSITIVE, draft.plan)
    settle(draft, draft.plan)


def _fill_max_size(draft: Draft) -> None:
    """The file's real size shows in rough candidates, and corrects what the weights may take."""
    scheme, limit, rough = draft.scheme, draft.scheme.config.max_size or 0, None
    unbiased = (x for x in layers_of(draft.model).values() if x.bias_slot and not x.bias)
    later = sum(4 * x.output_channels + _BIAS_BYTES for x in unbiased) * scheme.fits_weights

    def size_of(choice: Choice) -> int:
        nonlocal rough
        rough = Candidate.rough(draft, partial(apply_choice, choice, _HAS_ROOM), rough)
        return draft.size_of(rough.model) + later

    weights = weights_to_allocate(draft, is_free=True)
    best = smallest = {weight: min(weight.forms, key=lambda x: x.bits) for weight in weights}
    if (least := size_of(smallest)) > limit:
        raise TooLargeError(limit, least)
    noise, spare = noise_of_weights(draft, weights), float(limit - least)
    for _ in range(_TRIES):
        if (choice := allocate(smallest, noise, bytes_of(smallest) + spare)) == best:
            break
        size, spent = size_of(choice), bytes_of(choice) - bytes_of(smallest)
        best = choice if size <= limit else best
        spare = _FILLED * spent * (limit - least) / max(size - least, 1)
    apply_choice(best, _HAS_ROOM, draft.plan)
    settle(draft, draft.plan)


PROMOTION = Step(
    _promote_sensitive_layers,
    lambda x: x.may_promote_layers and x.has_data and not x.config.max_size,
)
MAX_SIZE = Step(_fill_max_size, lambda x: x.config.max_size and not x.is_cast)
