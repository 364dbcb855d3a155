"""What one call reads, noted where it is opened. No output may replace any of it.

A batch also learns here what a job depends on, the files that were looked for and absent included.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from onnxq.io.identity import FileSet, is_within, resolved
from onnxq.io.reads import listener
from onnxq.io.remote.urls import Location, Name, Url, located, shown
from onnxq.passes.core.errors import OnnxqError


class Ledger:
    """An output is held against every input, whichever of the two becomes known first."""

    def __init__(self, on_read: Callable[[Location], object] = lambda _: None) -> None:
        self._on_read, self.inputs = on_read, FileSet()
        self._seen: set[Location] = set()
        self._folders: list[Path] = []
        self._listings: list[tuple[Path, Sequence[Location]]] = []
        self._outputs: list[Name] = []
        self.output_folders: list[Name] = []

    def read(self, name: Name) -> None:
        if (place := located(name)) not in self._seen:
            self._seen.add(place)
            self.protect([place])
            self._on_read(place)

    def depend_on(self, name: Name) -> None:
        self._on_read(located(name))

    def ignore(self, file: Path) -> None:
        self._seen.add(file)

    def protect(self, names: Iterable[Name]) -> None:
        """Know these files and folders under any name, and after a move."""
        self.inputs.update(places := [*map(resolved, names)])
        self._folders += (x for x in places if isinstance(x, Path) and os.path.isdir(x))  # noqa: PTH112
        self.add_listing(places)
        for output in self.output_folders:
            self.refuse_inside_inputs(output)

    def add_listing(self, files: Sequence[Location]) -> None:
        self._listings.append(listing := (Path.cwd(), files))
        for output in self._outputs:
            self._refuse(output, [listing])

    def expect(self, output: Name) -> None:
        """Refuse an output now, or as soon as it turns out to be an input."""
        self.refuse(output)
        self._outputs.append(output)

    def refuse(self, output: Name) -> None:
        self._refuse(output, self._listings)

    def refuse_inside_inputs(self, output: Name) -> None:
        for folder in self._folders if isinstance(place := resolved(output), Path) else ():
            if is_within(Path(place), folder):
                raise _overlap(output, folder)

    def _refuse(self, output: Name, listings: Iterable[tuple[Path, Sequence[Location]]]) -> None:
        place = resolved(output)
        is_input = output in self.inputs
        # A listing may hold a million files, so the disk is asked only about those that matter.
        for start, files in listings:
            if isinstance(place, Path) and os.path.isdir(place):  # noqa: PTH112
                for parent, file in {x.parent: x for x in files if isinstance(x, Path)}.items():
                    if is_within(Path(resolved(start / parent)), place):
                        raise _overlap(output, file)
            elif isinstance(place, Url) or os.path.exists(place):  # noqa: PTH110
                names = {place.name.casefold(), located(output).name.casefold()}
                alike = (x for x in files if x.name.casefold() in names)
                is_input |= output in FileSet(x if isinstance(x, Url) else start / x for x in alike)
        if is_input:
            raise OnnxqError(
                f"The output {shown(output)} is also an input, and inputs are never changed. "
                "Choose another output path."
            )


def _overlap(output: Name, source: Path) -> OnnxqError:
    return OnnxqError(
        f"The output {shown(output)} overlaps the input {source}, and inputs are never changed. "
        "Name a folder outside it."
    )


def current_ledger() -> Ledger:
    return ledger if isinstance(ledger := listener.get(), Ledger) else Ledger()


@contextmanager
def keeping_ledger(ledger: Ledger | None = None) -> Iterator[None]:
    """Note all that is read meanwhile: in `ledger`, or else in the caller's, or in a new one."""
    token = listener.set(ledger or current_ledger())
    try:
        yield
    finally:
        listener.reset(token)
