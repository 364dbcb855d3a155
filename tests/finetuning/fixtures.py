"""Small models and data that the fine-tuning tests share."""

import csv
import os
from functools import cache

import numpy as np
import onnx
import onnx_ir as ir
from fixtures.passes import parse

from onnxq.data.batches import Batch
from onnxq.data.draw import Draw
from onnxq.finetuning.checkpoints import parse_checkpoint
from onnxq.finetuning.corpus import Corpus, split

# One thread, since tests run side by side; the loopback interface, for processes that talk.
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
CLASSES = 6


def proto(text, opset=21, **constants):
    return ir.to_proto(parse(text, opset, **constants))


def classifier(batch="N", last="Identity"):
    """Two convolutions, a batch norm that folds and one that cannot, and a product."""
    rng = np.random.default_rng(2)
    norms = {
        f"{part}{index}": rng.uniform(low, low + 1, 8)
        for index in (1, 2)
        for part, low in (("scale", 0.5), ("shift", -0.5), ("mean", -0.5), ("variance", 0.5))
    }
    return proto(
        f"""(float[{batch},3,6,6] x) => (float[{batch},{CLASSES}] y) {{
            a = Conv <pads=[1,1,1,1]> (x, first)
            b = BatchNormalization(a, scale1, shift1, mean1, variance1)
            c = Relu(b)
            d = Conv <pads=[1,1,1,1]> (c, second, bias)
            e = Add(c, d)
            f = BatchNormalization(e, scale2, shift2, mean2, variance2)
            g = MaxPool <kernel_shape=[3,3], strides=[3,3]> (f)
            h = Reshape(g, rows)
            i = Gemm <transB=1> (h, head, head_bias)
            y = {last}(i)
        }}""",
        first=rng.normal(0, 0.3, (8, 3, 3, 3)),
        second=rng.normal(0, 0.15, (8, 8, 3, 3)),
        bias=(8,),
        head=rng.normal(0, 0.1, (CLASSES, 32)),
        head_bias=(CLASSES,),
        rows=np.array([batch if isinstance(batch, int) else -1, 32]),
        **norms,
    )


@cache
def samples(count=96, *, labelled=True):
    """Return noise round a pattern for each class, which `classifier` has yet to learn."""
    rng = np.random.default_rng(3)
    labels = np.arange(count) % CLASSES
    rng.shuffle(labels)
    x = rng.normal(size=(CLASSES, 3, 6, 6))[labels] + rng.normal(0, 0.5, (count, 3, 6, 6))
    return {"x": x.astype(np.float32)} | ({"label": labels} if labelled else {})


def split_of(count, calibration_count=1024):
    """Return the indices that a run on this many samples trains on, and those it holds out."""
    parts = split(Corpus(lambda _: Batch({}, 1), [None] * count, True), calibration_count, Draw())
    return parts.training, parts.held_out


def write_inputs(folder):
    """Write `classifier` and `samples`, and return the start of a command that reads them."""
    onnx.save(classifier(), folder / "model.onnx")
    np.savez(folder / "data.npz", **samples())
    return ["finetune", "model.onnx", "--data", "data.npz"]


def tensors_in(checkpoint, group="network"):
    return parse_checkpoint(checkpoint.read_bytes(), str(checkpoint)).groups[group]


def metrics_in(folder):
    with (folder / "metrics.csv").open(newline="") as file:
        return [
            {k: float(x) if x else None for k, x in row.items()} for row in csv.DictReader(file)
        ]
