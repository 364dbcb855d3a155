"""Finding the model that a command means when none is named."""

from pathlib import Path

from onnxq.io.marks import is_converted
from onnxq.passes.core.errors import OnnxqError


def only_original_in(folder: Path) -> Path:
    """Return the one .onnx file in `folder` that convert did not write."""
    models = sorted(p for p in folder.iterdir() if p.suffix.lower() == ".onnx" and p.is_file())
    originals = [path for path in models if not is_converted(path)]
    if len(originals) == 1:
        return originals[0]
    if originals:
        found = f"{len(originals)} models: {', '.join(path.name for path in originals)}"
    else:
        found = "only converted models" if models else "no .onnx file"
    raise OnnxqError(f"No model was named, and this folder has {found}. Name the one to convert.")
