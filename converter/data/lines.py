"""The lines of a text file, one at a time."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from onnxq.data.draw import Draw
from onnxq.passes.core.errors import OnnxqError

_MAX_LINE = 1_000_000
# What UTF-16 and a legacy code page leave, once decoded as UTF-8.
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")


def lines_of(file: Path, where: str) -> Iterator[str]:
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
        for number, line in enumerate(iter(partial(stream.readline, _MAX_LINE + 1), ""), 1):
            if _NOT_UTF8.search(line):
                raise OnnxqError(
                    f"{where}, line {number} is not UTF-8 text, or has a NUL. Save it as UTF-8."
                )
            if len(line.rstrip("\n")) > _MAX_LINE:
                raise OnnxqError(
                    f"{where}, line {number} is over the limit of {_MAX_LINE:,} characters. "
                    "Put each sample on a line of its own."
                )
            yield line


def numbered_lines(file: Path, where: str, draw: Draw, above: int = 0) -> Iterator[tuple[int, str]]:
    """Draw lines before they are parsed, so that the others cost only their reading."""
    return draw.of_rows(lambda: islice(enumerate(lines_of(file, where), 1), above, None))
