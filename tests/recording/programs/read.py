"""read.py MODELS PAGES: print the lines that RapidOCR reads on each image in a folder."""

import sys
from pathlib import Path

from rapidocr_onnxruntime import RapidOCR

models, pages = map(Path, sys.argv[1:])
paths = {f"{x}_model_path": str(next(models.glob(f"*_{x}_*.onnx"))) for x in ("det", "cls", "rec")}
read = RapidOCR(**paths, det_limit_side_len=192)
for page in sorted(pages.iterdir()):
    print(" ".join(text for _, text, _ in read(page)[0] or ()))
