"""Calls onnxsim: `python -m onnxq.runtime.onnxsim_process FILE [OPTIMIZER...]` rewrites FILE."""

import io
import sys
from contextlib import redirect_stdout, suppress

import onnx
import onnxsim


def _listed(kind: str) -> list[str]:
    """Only onnxsim's command line tells the names of its optimizers."""
    sys.argv[1:] = [f"--list-{kind}-optimizers"]
    with redirect_stdout(names := io.StringIO()), suppress(SystemExit):
        onnxsim.main()
    return names.getvalue().split()


if __name__ == "__main__":
    _, path, *wanted = sys.argv
    # onnxsim takes only a list to skip. Listing the others also registers its own optimizers.
    every = [*_listed("other"), *_listed("default")] if wanted else []
    model, _ = onnxsim.simplify(
        onnx.load(path),
        perform_optimization=bool(wanted),
        skipped_optimizers=[name for name in every if name not in wanted],
        tensor_size_threshold="16KB",
        certify=False,
    )
    onnx.save(model, path)
