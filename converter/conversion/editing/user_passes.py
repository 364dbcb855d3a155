"""`--pass`: users' own changes to the float graph, made with onnx-graphsurgeon."""

import inspect
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxq.io.imports import importable_from
from onnxq.io.load import load_model
from onnxq.io.save import whole_proto
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.metadata import copy_descriptions

PassSource = str | os.PathLike[str] | Callable[[Any], Any]
Passes = PassSource | Iterable[PassSource]

_ENTRY = "transform"
_CONTRACT = f"A pass is `def {_ENTRY}(graph)`, which edits the graph or returns another."


@dataclass(frozen=True)
class UserPass:
    label: str
    function: Callable[[Any], Any]

    def apply(self, model: ir.Model) -> ir.Model:
        """Return the edited model, with the metadata that onnx-graphsurgeon drops put back."""
        import onnx_graphsurgeon as gs

        with _explained(f"onnx-graphsurgeon cannot read the model for {self.label}"):
            graph = gs.import_onnx(whole_proto(model))
        code = getattr(self.function, "__code__", None)
        with _explained(f"The pass {self.label} failed", code and code.co_filename):
            result = self.function(graph)
        if not isinstance(result, gs.Graph | None):
            raise OnnxqError(
                f"The pass {self.label} returned a {type(result).__name__}. {_CONTRACT}"
            )
        with _explained(f"onnx-graphsurgeon cannot write the graph that {self.label} left"):
            proto = gs.export_onnx((graph if result is None else result).cleanup().toposort())
            edited = load_model(proto).model
        copy_descriptions(model, edited)
        return edited


def load_pass(source: PassSource) -> UserPass:
    if callable(source):
        return UserPass(getattr(source, "__name__", type(source).__name__), source)
    if not (file := Path(source)).is_file():
        raise OnnxqError(f"--pass takes a Python file or a function, and {source!s} is neither.")
    with importable_from(file.parent), _explained(f"Cannot load the pass {file}", str(file)):
        names = runpy.run_path(str(file), run_name="onnxq_pass")
    own = {
        name: value
        for name, value in names.items()
        if inspect.isfunction(value) and value.__module__ == "onnxq_pass" and name[0] != "_"
    }
    if _ENTRY not in names and len(own) != 1:
        found = f"the functions {', '.join(own)}" if own else "no function"
        raise OnnxqError(f"{file} has {found}, and none named {_ENTRY}. {_CONTRACT}")
    return UserPass(str(file), names.get(_ENTRY) or next(iter(own.values())))


@contextmanager
def _explained(failure: str, file: str | None = None) -> Iterator[None]:
    """Report the user's own line in place of a traceback, and keep prints out of the results."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == file]
        where = f" at line {lines[-1]}" if lines else ""
        kind = "" if isinstance(error, OnnxqError) else f"{type(error).__name__}: "
        raise OnnxqError(f"{failure}{where}: {kind}{str(error).rstrip('.')}.") from error
