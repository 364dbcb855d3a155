"""The accuracy that a job must reach on its `eval_data`."""

from collections.abc import Mapping
from typing import Any

from onnxq.analysis.figures import Limits, largest_drop
from onnxq.batching.result import JobResult

# The key of each limit, and how a miss reads.
_GATES = {
    "min_top1": ("fail_under_top1", "Top-1 is {:.2f}%"),
    "min_agreement": ("fail_under_agreement", "Agreement is {:.2f}%"),
    "min_sqnr": ("fail_under_sqnr", "SQNR is {:.2f} dB"),
    "max_drop": ("fail_over_drop", "Accuracy fell by {:.2f} points"),
}
KEYS = tuple(key for key, _ in _GATES.values())


def missed_gates(settings: Mapping[str, Any], job: JobResult) -> str | None:
    """Return how the job's figures fall short, if they do."""
    limits = Limits(**{limit: settings.get(key) for limit, (key, _) in _GATES.items()})
    # Whatever the true labels are, top-1 falls by no more than the answers that changed.
    worst_drop = 100 - (0 if job.top1 is None else job.agreement or 0)
    if job.label_problem and limits.max_drop is not None and worst_drop > limits.max_drop:
        return f"fail_over_drop cannot be checked on eval_data's labels. {job.label_problem}"
    drop = largest_drop(job.metrics())
    broken, misses = f"The model is broken: {job.finding}.", []
    for limit, figure in limits.missed(job, drop, job.top1).items():
        if limit == "verdict":
            return job.failure or broken
        key, sentence = _GATES[limit]
        if figure is None:
            lack = "answers to count" if limit == "min_agreement" else "labels in eval_data"
            misses.append(f"{key} needs a task that has this figure, and {lack}.")
        else:
            misses.append(f"{sentence.format(figure)}, and {key} is {settings[key]:g}.")
    is_broken = job.verdict == "broken" and not settings.get("force")
    return " ".join(misses) or (broken if is_broken else None)
