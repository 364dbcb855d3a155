"""Judges a converted model as its owner would, without onnxq's own verifier.

It must be valid, take and give what the original does, be smaller, and follow its inputs on samples
that calibration did not see. Each output channel is measured against its own spread, so neither an
offset nor a loud neighbor passes for signal.
"""

import math
import tempfile
from pathlib import Path

import numpy as np
import onnx
from graphs.judging import session

import onnxq
from onnxq.passes.core.errors import VerificationError

MIN_SQNR_DB = {"fp16": 35, "int8": 20, "fp8": 15}
MAX_BYTES_PER_WEIGHT = {"fp16": 2.3, "int8": 1.4, "fp8": 1.4}


class WrongError(Exception):
    """A conversion gave a file that its owner could not use."""


def constants(graph):
    """Yield every tensor that `graph` and its subgraphs store."""
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        elif attribute.HasField("g"):
            yield from constants(attribute.g)


def _ends(runner):
    return [[(v.name, v.type) for v in s] for s in (runner.get_inputs(), runner.get_outputs())]


def _columns(arrays):
    """Return one column for each channel, which is axis 1 of an image and otherwise the last."""
    arrays = [array.transpose(0, 2, 3, 1) if array.ndim == 4 else array for array in arrays]
    return np.vstack([array.reshape(-1, array.shape[-1]) for array in arrays], dtype=float)


def channel_sqnr(original, converted, feeds):
    """Return the worst output's SQNR, in which all of its channels count alike."""
    before = session(original)
    try:
        onnx.checker.check_model(converted, full_check=True)
        after = session(converted)
        if _ends(after) != _ends(before):
            raise WrongError(f"its ends are {_ends(after)}, not {_ends(before)}")
        actual = [after.run(None, feed) for feed in feeds]
    except WrongError:
        raise
    except Exception as error:  # The runtime's errors have no base of their own.
        raise WrongError(f"it does not run: {error}") from error
    expected, noises = [before.run(None, feed) for feed in feeds], []
    for index, output in enumerate(before.get_outputs()):
        want, got = ([results[index] for results in side] for side in (expected, actual))
        if [array.shape for array in want] != [array.shape for array in got]:
            raise WrongError(f"the shape of {output.name!r} changed")
        want, got = _columns(want), _columns(got)
        if not np.isfinite(got).all():
            raise WrongError(f"{output.name!r} is not finite")
        noises.append(np.mean(np.mean((got - want) ** 2, axis=0) / want.var(axis=0)))
    return -10 * math.log10(noise) if (noise := np.max(noises)) else math.inf


def check_file(case, converted, precision):
    """Raise `WrongError` unless `converted` can stand in for the case's model."""
    sqnr, faults = channel_sqnr(case.model, converted, case.unseen), []
    size = converted.ByteSize() / sum(math.prod(t.dims) for t in constants(case.model.graph))
    if size > MAX_BYTES_PER_WEIGHT[precision]:
        faults.append(f"{size:.2f} bytes a weight, over {MAX_BYTES_PER_WEIGHT[precision]}")
    if not sqnr >= MIN_SQNR_DB[precision]:
        faults.append(f"{sqnr:.1f} dB, under {MIN_SQNR_DB[precision]}")
    if faults:
        raise WrongError("; ".join(faults))


def check_case(case, precision):
    """Convert from file to file. Raises `OnnxqError` for a refusal, and `WrongError`."""
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "model.onnx"), Path(folder, "result.onnx")
        onnx.save(case.model, source)
        try:
            onnxq.convert(source, precision=precision, data=case.calibration).save(result)
        except VerificationError as error:
            raise WrongError(f"onnxq's own verification failed: {error}") from error
        check_file(case, onnx.load(result), precision)


def precision_for(seed):
    """Give the seeds the precisions in turn."""
    return list(MIN_SQNR_DB)[seed % len(MIN_SQNR_DB)]
