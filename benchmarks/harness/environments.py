"""A virtual environment for each peer that is not among onnxq's dependencies."""

import sys
from importlib.metadata import version
from pathlib import Path

from harness.process import run, say

_TORCH = "torch==2.13.0"
REQUIREMENTS = {
    "nncf": ["nncf==3.4.0"],
    "nncf-openvino": ["nncf==3.4.0", f"openvino=={version('openvino')}"],
    "onnxsim": ["onnxsim==0.8.1"],
    # It needs torchvision, whose builds go with particular builds of torch.
    "aimet": ["aimet-onnx==2.42.0", "torch==2.14.1", "torchvision==0.29.1"],
    "genai": ["onnxruntime-genai==0.18.0", "onnx-ir", "transformers==5.27.1", _TORCH],
    "optimum-onnx": ["optimum-onnx==0.1.0", "optimum==2.1.0", "transformers==4.57.6", _TORCH],
    "gguf": ["gguf==0.19.0", "ml_dtypes", "safetensors"],
    "modelopt": ["nvidia-modelopt[onnx]==0.49.0"],
}
# These pin a build of ONNX Runtime that would share its files with ours.
_WITH_OWN_RUNTIME = ("modelopt",)


def pinned_version(tool: str) -> str:
    return REQUIREMENTS[tool][0].partition("==")[2]


def python_for(tool: str, cache: Path) -> Path:
    """Return the interpreter that can run `tool`, installing the tool on first use."""
    if tool not in REQUIREMENTS:
        return Path(sys.executable)
    folder = cache / "venvs" / tool
    python, receipt = folder / "bin" / "python", folder / "installed.txt"
    # Every other tool calibrates on the same runtime.
    runtime = [] if tool in _WITH_OWN_RUNTIME else [f"onnxruntime=={version('onnxruntime')}"]
    packages = [*REQUIREMENTS[tool], "onnx", *runtime]
    if not receipt.exists() or receipt.read_text().split() != packages:
        say(f"Installing {packages[0]} in {folder}")
        log = cache / "logs" / f"install.{tool}.log"
        run([sys.executable, "-m", "venv", folder], log)
        run([python, "-m", "pip", "install", *packages], log)
        receipt.write_text("\n".join(packages))
    return python
