"""Models that are measured side by side, with a row of figures each."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from harness.process import reason_in, say
from harness.report import Row

Model = TypeVar("Model")
Result = TypeVar("Result")

FLOAT32 = "float32"
# A session's threads spin for a while after its last run, and slow whichever runs next.
_SETTLE_S = 0.1


class Lineup:
    """The models by name. One that fails gets the reason in its row, and takes no further part."""

    def __init__(self, folders: Mapping[str, Any] | None = None) -> None:
        self.folders = dict(folders or {})
        self.rows: dict[str, Row] = defaultdict(dict, {name: {} for name in self.folders})

    def enter(self, name: str, make: Callable[..., Any], *arguments: object) -> None:
        """Add the model whose folder `make(*arguments)` returns, if it returns one."""
        with self.attempt(name):
            if folder := make(*arguments):
                self.folders[name] = folder
            else:
                del self.rows[name]

    def derive(self, name: str, make: Callable[..., Any], *arguments: object) -> None:
        """Add the model that `make` makes from the folder of `FLOAT32`, its first argument."""
        if FLOAT32 in self.folders:
            self.enter(name, make, self.folders[FLOAT32], *arguments)
        else:
            self.rows[name]["failure"] = "No float32 model to start from."

    def each(
        self, function: Callable[[Model], Result], models: Mapping[str, Model] | None = None
    ) -> dict[str, Result]:
        """Return `function` of each of `models`, by default the folders, where it succeeds."""
        results = {}
        for name, model in (self.folders if models is None else models).items():
            if "failure" not in self.rows[name]:
                with self.attempt(name):
                    results[name] = function(model)
        return results

    def take_turns(
        self,
        turn: Callable[[Model], dict[str, float]],
        models: Mapping[str, Model],
        rounds: int,
        warm_up: bool = True,
    ) -> dict[str, Row]:
        """Return the medians of what `turn` gives. Taking turns lets drift fall on all alike."""

        def settled_turn(model: Model) -> dict[str, float]:
            time.sleep(_SETTLE_S)
            return turn(model)

        if warm_up:
            self.each(turn, models)
        results = [self.each(settled_turn, models) for _ in range(rounds)]
        return {
            name: {key: statistics.median(result[name][key] for result in results) for key in last}
            for name, last in results[-1].items()
        }

    def update(self, rows: Mapping[str, Row]) -> None:
        for name, row in rows.items():
            self.rows[name].update(row)

    def ratios(self, name: str, baseline: str) -> Row:
        """Return each number in one row over the same in another, as `KEY_ratio`."""
        row, other = self.rows.get(name, {}), self.rows.get(baseline, {})
        return {
            f"{key}_ratio": value / other[key]
            for key, value in row.items()
            if isinstance(value, float) and other.get(key)
        }

    def relative_to(self, baseline: str) -> list[Row]:
        """Return every row, with its name and its ratios."""
        return [{"name": n, **row, **self.ratios(n, baseline)} for n, row in self.rows.items()]

    @contextmanager
    def attempt(self, name: str) -> Iterator[Row]:
        """Record any error as the row's failure. The runtimes' errors share no narrower base."""
        row = self.rows[name]
        try:
            yield row
        except Exception as error:
            row["failure"] = reason_in(" ".join(str(error).split()))
            say(f"{name} failed: {row['failure']}")
