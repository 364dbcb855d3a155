"""Runs every model in a folder on this interpreter's ONNX Runtime, which needs nothing but NumPy.

    python run_files.py FOLDER

`NAME.onnx` is fed `NAME.feed.npz`, and leaves `NAME.outputs.npz` or `NAME.error.txt`.
`NAME.optimized` is the graph that ran.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort

if __name__ == "__main__":
    print(ort.__version__)
    for path in sorted(Path(sys.argv[1]).glob("*.onnx")):
        try:
            options = ort.SessionOptions()
            options.optimized_model_filepath = str(path.with_suffix(".optimized"))
            session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
            outputs = session.run(None, dict(np.load(path.with_suffix(".feed.npz"))))
            np.savez(path.with_suffix(".outputs.npz"), *outputs)
        except Exception as error:  # The runtime's errors have no base of their own.
            path.with_suffix(".error.txt").write_text(str(error), encoding="utf-8")
