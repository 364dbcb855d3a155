"""Calls of `onnxq convert` to suggest, each with an output that replaces no file."""

import hashlib
import os
import shlex
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePath
from statistics import mode

from onnxq.analysis.comparison.models import ModelComparer
from onnxq.analysis.config import CompareConfig
from onnxq.config.base import Flags
from onnxq.data.config import DataConfig
from onnxq.io.remote.listings import version_of
from onnxq.io.remote.stores import default_output
from onnxq.io.remote.urls import Location, shown
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.precisions import PRECISIONS
from onnxq.runtime.config import RuntimeConfig
from onnxq.tasks.config import TaskConfig


@dataclass(frozen=True)
class Command:
    model: Location
    flags: Flags
    converted: Location | None = None
    """The file that it was guessed from, which does not record every option."""

    def with_flags(self, more: Flags) -> str:
        """Return it quoted for a POSIX shell. A `--skip` joins an earlier one."""
        skipped = [*self.flags.get("--skip", ()), *more.get("--skip", ())]
        flags = self.flags | more | ({"--skip": skipped} if skipped else {})
        options = words_of(flags)
        output = _argument(self._output_for(options))
        return shlex.join(["onnxq", "convert", _argument(self.model), "-o", output, *options])

    def _output_for(self, options: list[str]) -> Location:
        """The digest keeps apart what has not been run yet, in this report or in another."""
        digest = hashlib.sha256(ascii([shown(self.model), *options]).encode()).hexdigest()[:6]
        stem = ".".join([PurePath(self.model.name).stem, *self.flags.get("--precision", ())])
        names = (f"{stem}.{digest}{f'-{n}' if n > 1 else ''}.onnx" for n in count(1))
        outputs = (_beside(self.converted or self.model, name) for name in names)
        return next(output for output in outputs if not _exists(output))


def rebuilt_command(comparer: ModelComparer, config: CompareConfig) -> Command | None:
    """Return a convert for the file's precision, which leaves in float what the file does."""
    shared = config.flags(*DataConfig.options(), *TaskConfig.options(), *RuntimeConfig.options())
    # Any file may have been calibrated, and would be worse for being rebuilt with no data.
    if shared is None or config.data is None or not comparer.original.files:
        return None
    record, source = comparer.record, comparer.original.files[0]
    flags = {"--precision": [precision_of_file(comparer) or "int8"]}
    if record and record.target != "cpu":
        flags["--target"] = [record.target]
    converted = converted_layers(comparer)
    skipped = ",".join(x.alias for x in comparer.result.layers if x.alias not in converted)
    skip = {"--skip": [skipped]} if record and skipped and converted else {}
    return Command(source, flags | shared | skip, (comparer.converted.files or [source])[0])


def precision_of_file(comparer: ModelComparer) -> str | None:
    """Another tool's file goes by most of its layers. None if they are all float32."""
    if comparer.record:
        return comparer.record.precision
    known = PRECISIONS.keys() - {"fp32"}
    found = [x.precision for x in comparer.result.layers if x.precision in known]
    return mode(found) if found else None


def converted_layers(comparer: ModelComparer) -> set[str]:
    """Return the aliases of the layers that did not fall back."""
    fallbacks = {"fp32", "fp16"} - {precision_of_file(comparer)}
    return {x.alias for x in comparer.result.layers if x.precision not in fallbacks}


def words_of(flags: Flags) -> list[str]:
    words = []
    for flag, values in flags.items():
        words += [word for value in values for word in (flag, value)] or [flag]
    return words


def _argument(file: Location) -> str:
    """A path that starts with a dash would be read as an option."""
    return f"./{file}" if str(file).startswith("-") else shown(file)


def _beside(file: Location, name: str) -> Location:
    output = default_output(file, name)
    is_locked = isinstance(output, Path) and not os.access(output.parent, os.W_OK)
    return Path(name) if is_locked else output


def _exists(file: Location) -> bool:
    if isinstance(file, Path):
        return os.path.lexists(file)
    with suppress(OnnxqError):  # A store may refuse to say, which must not cost the report.
        return version_of(file) is not None
    return False
