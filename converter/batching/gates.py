"""The accuracy that a job must reach on its `eval_data`."""

import math
from collections.abc import Mapping
from typing import Any

# Percentages of whole counts differ from the typed ones in their last digits.
_ROUNDING = 1e-9


def missed_gates(settings: Mapping[str, Any], figures: Mapping[str, Any]) -> str | None:
    """Return how the figures fall short, if they do. A figure that is absent cannot pass."""
    top1, original, sqnr_db = (figures.get(key) for key in ("top1", "original_top1", "sqnr_db"))
    gates = {
        "fail_under_top1": ("Top-1 is {:.2f}%", top1),
        "fail_under_agreement": ("Agreement is {:.2f}%", figures.get("agreement")),
        "fail_under_sqnr": ("SQNR is {:.2f} dB", math.inf if sqnr_db is None else sqnr_db),
        "fail_over_drop": ("Top-1 fell by {:.2f} points", _difference(original, top1)),
    }
    misses = []
    for key, (sentence, figure) in gates.items():
        if key not in settings:
            continue
        sign = -1 if key.startswith("fail_over") else 1
        if figure is None:
            labels = "" if key == "fail_under_agreement" else ", and labels in eval_data"
            misses.append(f"{key} needs a classifier{labels}.")
        elif not sign * (figure - settings[key]) >= -_ROUNDING:
            misses.append(f"{sentence.format(figure)}, and {key} is {settings[key]:g}.")
    return " ".join(misses) or None


def _difference(before: float | None, after: float | None) -> float | None:
    return None if before is None or after is None else before - after
