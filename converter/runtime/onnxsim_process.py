"""Calls onnxsim: `python -m onnxq.runtime.onnxsim_process FILE [OPTIMIZER...]` rewrites FILE."""

import sys

import onnx
import onnxsim
from onnxsim import onnxsim_cpp2py_export as core

if __name__ == "__main__":
    _, path, *wanted = sys.argv
    # onnxsim takes only a list to skip. Listing the others also registers its own optimizers.
    every = [*core._list_other_optimizers(), *core._list_optimizers()]
    model, _ = onnxsim.simplify(
        onnx.load(path),
        perform_optimization=bool(wanted),
        skipped_optimizers=[name for name in every if name not in wanted],
        tensor_size_threshold="16KB",
        certify=False,
    )
    onnx.save(model, path)
