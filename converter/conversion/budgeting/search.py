"""Finding few parts to fall back, with few trials."""

from collections.abc import Callable, Sequence

Test = Callable[[list[str]], bool]


def fewest_that_pass(ranked: Sequence[str], passes: Test) -> list[str]:
    """Return a short start of `ranked` that passes, or else all of it."""
    chosen = list(ranked[: _first_passing(len(ranked), lambda n: passes(list(ranked[:n])))])
    if len(chosen) < 2 or not passes(chosen):
        return chosen
    # The last may give so much that cheaper ones before it are no longer needed.
    *earlier, last = chosen
    needless = _first_passing(len(earlier), lambda n: not passes([*earlier[: -n - 1], last]))
    return [*earlier[: len(earlier) - needless], last]


def _first_passing(most: int, passes: Callable[[int], bool]) -> int:
    """Double, then bisect. `most` is taken to pass."""
    failed, count = -1, 0
    while count < most and not passes(count):
        failed, count = count, min(max(2 * count, 1), most)
    while count - failed > 1:
        middle = (failed + count) // 2
        failed, count = (failed, middle) if passes(middle) else (middle, count)
    return count
