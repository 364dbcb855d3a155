"""A virtual environment for each peer that is not among onnxq's dependencies."""

import sys
from importlib.metadata import version
from pathlib import Path

from harness.process import run, say

REQUIREMENTS = {"nncf": "nncf==3.4.0", "onnxsim": "onnxsim==0.8.1"}


def python_for(tool: str, cache: Path) -> Path:
    """Return the interpreter that can run `tool`, installing the tool on first use."""
    if tool not in REQUIREMENTS:
        return Path(sys.executable)
    folder = cache / "venvs" / tool
    python, receipt = folder / "bin" / "python", folder / "installed.txt"
    # Every tool calibrates on the same runtime.
    packages = [REQUIREMENTS[tool], "onnx", f"onnxruntime=={version('onnxruntime')}"]
    if not receipt.exists() or receipt.read_text().split() != packages:
        say(f"Installing {REQUIREMENTS[tool]} in {folder}")
        log = cache / "logs" / f"install.{tool}.log"
        run([sys.executable, "-m", "venv", folder], log)
        run([python, "-m", "pip", "install", *packages], log)
        receipt.write_text("\n".join(packages))
    return python
