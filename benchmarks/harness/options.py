"""The command-line options that the scripts have in common."""

import argparse
from collections.abc import Collection
from pathlib import Path

from harness.workloads import CALIBRATION_FILE_SAMPLES

_ROOT = Path(__file__).resolve().parents[2]


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1 up")
    return number


class Parser(argparse.ArgumentParser):
    """A parser that starts with the folders which every script takes."""

    def __init__(self, description: str | None) -> None:
        super().__init__(
            description=description, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        self._add_folder("--cache", _ROOT / "out/bench", "for models and data; default: out/bench")
        self._add_folder("--shared", _ROOT.parent / "shared", "shared data; default: ../shared")
        self._add_folder("--output", None, "for the results; default: CACHE/results")

    def add_names(self, flag: str, names: Collection[str], default: Collection[str] = ()) -> None:
        """Add an option that takes some of `names`. With no `default`, it takes them all."""
        self.add_argument(
            flag,
            nargs="+",
            choices=names,
            default=list(default or names),
            metavar="NAME",
            help=f"any of {', '.join(names)}; default: {', '.join(default) or 'all'}",
        )

    def add_count(self, flag: str, default: int | None, text: str) -> None:
        text += "" if default is None else f"; default: {default}"
        self.add_argument(flag, type=positive, default=default, metavar="N", help=text)

    def add_sample_counts(self, scored_by_default: str) -> None:
        self.add_count("--samples", 128, f"calibration samples, up to {CALIBRATION_FILE_SAMPLES}")
        self.add_count("--eval-samples", None, f"samples to score; default: {scored_by_default}")

    def _add_folder(self, flag: str, default: Path | None, text: str) -> None:
        self.add_argument(flag, type=Path, default=default, metavar="DIR", help=text)
