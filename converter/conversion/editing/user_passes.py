"""`--pass`: users' own changes to the float graph, made with onnx-graphsurgeon."""

import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxq.io.load import load_model
from onnxq.io.save import whole_proto
from onnxq.io.user_code import MODULE, Imports, explained, run_file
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
    imports: Imports = field(default_factory=Imports)

    def apply(self, model: ir.Model) -> ir.Model:
        """Return the edited model, with the metadata that onnx-graphsurgeon drops put back."""
        import onnx_graphsurgeon as gs

        with explained(f"onnx-graphsurgeon cannot read the model for {self.label}"):
            graph = gs.import_onnx(whole_proto(model))
        code = getattr(self.function, "__code__", None)
        with (
            self.imports.active(),
            explained(f"The pass {self.label} failed", code and code.co_filename),
        ):
            result = self.function(graph)
        if not isinstance(result, gs.Graph | None):
            raise OnnxqError(
                f"The pass {self.label} returned a {type(result).__name__}. {_CONTRACT}"
            )
        with explained(f"onnx-graphsurgeon cannot write the graph that {self.label} left"):
            proto = gs.export_onnx((graph if result is None else result).cleanup().toposort())
            edited = load_model(proto).model
        copy_descriptions(model, edited)
        return edited


def load_pass(source: PassSource) -> UserPass:
    if callable(source):
        return UserPass(getattr(source, "__name__", type(source).__name__), source)
    if not (file := Path(source)).is_file():
        raise OnnxqError(f"--pass takes a Python file or a function, and {source!s} is neither.")
    names, imports = run_file(file, "the pass")
    own = {
        name: value
        for name, value in names.items()
        if inspect.isfunction(value) and value.__module__ == MODULE and name[0] != "_"
    }
    if _ENTRY not in names and len(own) != 1:
        found = f"the functions {', '.join(own)}" if own else "no function"
        raise OnnxqError(f"{file} has {found}, and none named {_ENTRY}. {_CONTRACT}")
    return UserPass(str(file), names.get(_ENTRY) or next(iter(own.values())), imports)
