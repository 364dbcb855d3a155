"""Convert the float32 models among the installed onnx package's operator test cases.

    python benchmarks/backend_cases.py fp16 int8 fp8 [--only NAME] [--stored]

Each file is checked, run in a default session against the original, and given to `compare`.
A case has one sample, so that one both calibrates and scores: this finds faults, not accuracy.
"""

import argparse
import contextlib
import logging
import multiprocessing
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

from onnxq import OnnxqError, compare, convert
from onnxq.passes.core.errors import VerificationError

MIN_SQNR_DB = {"fp16": 35.0, "bf16": 20.0, "int8": 20.0, "fp8": 12.0}
WEIGHT_ONLY_DB = 12.0
OUTCOMES = ("converted", "refused", "not runnable", "crashed", "wrong")
RANDOM_OPS = ("Bernoulli", "Multinomial", "Random")
LIMIT_S = 120

Feed = dict[str, Any]
Job = tuple[TestCase, str]
Outcome = tuple[str, str]


def as_array(content: Any) -> Any:
    if isinstance(content, onnx.TensorProto):
        return onnx.numpy_helper.to_array(content)
    return np.asarray(content) if isinstance(content, np.generic) else content


def model_and_feed(case: TestCase, stored: bool) -> tuple[onnx.ModelProto, Feed]:
    """With `stored`, every tensor input but the first becomes a weight."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    names = [value.name for value in model.graph.input]
    feed = dict(zip(names, map(as_array, case.data_sets[0][0]), strict=False))
    for value in list(model.graph.input[1:]) if stored else []:
        if value.type.HasField("tensor_type") and value.name in feed:
            weight = onnx.numpy_helper.from_array(feed.pop(value.name), value.name)
            model.graph.initializer.append(weight)
            model.graph.input.remove(value)
    return model, feed


def run(model: onnx.ModelProto, feed: Feed) -> list[Any]:
    session = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, feed)


def fault_in(want: Any, got: Any, min_db: float) -> str | None:
    if isinstance(want, list):
        if len(want) != len(got):
            return "a sequence's length changed"
        return next(filter(None, map(fault_in, want, got, [min_db] * len(want))), None)
    want, got = np.asarray(want), np.asarray(got)
    if (want.shape, want.dtype) != (got.shape, got.dtype):
        return f"{want.dtype}{want.shape} became {got.dtype}{got.shape}"
    if want.dtype.kind != "f":
        return None if np.array_equal(want, got) else "an output that is no float changed"
    finite = np.isfinite(want)
    if not np.array_equal(want[~finite], got[~finite], equal_nan=True):
        return "NaN or infinity changed"
    want, got = want[finite].astype(float), got[finite].astype(float)
    noise, signal = np.sum((want - got) ** 2), np.sum(want**2)
    return None if noise <= signal * 10 ** (-min_db / 10) else f"{10 * np.log10(signal / noise)} dB"


def judge(model: onnx.ModelProto, feed: Feed, expected: list[Any], precision: str) -> Outcome:
    try:
        converted = convert(model, precision=precision, data=[feed] if feed else None).model
        compare(model, converted, data=[feed] if feed else None)
    except VerificationError as error:
        return "wrong", str(error)
    except OnnxqError as error:
        return "refused", str(error)
    onnx.checker.check_model(converted, full_check=True)
    if precision == "bf16":  # The runtime has no kernels for it.
        return "converted", ""
    is_random = any(node.op_type.startswith(RANDOM_OPS) for node in model.graph.node)
    actual = run(converted, feed)
    fault = not is_random and fault_in(expected, actual, MIN_SQNR_DB.get(precision, WEIGHT_ONLY_DB))
    return ("wrong", fault) if fault else ("converted", "")


def work(jobs: list[Job], stored: bool, pipe: Connection) -> None:
    for case, precision in jobs:
        try:
            model, feed = model_and_feed(case, stored)
            expected = run(model, feed)
        except Exception:
            pipe.send(("not runnable", ""))
            continue
        pipe.send(None)
        try:
            pipe.send(judge(model, feed, expected, precision))
        except Exception as error:
            pipe.send(("crashed", "".join(traceback.format_exception(error)[-2:])))


def outcomes_of(jobs: list[Job], stored: bool) -> Iterator[Outcome]:
    """Work in a child process, and start another when the runtime aborts or hangs in it."""
    context = multiprocessing.get_context("fork")
    done = 0
    while done < len(jobs):
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=work, args=(jobs[done:], stored, writer), daemon=True)
        child.start()
        writer.close()
        is_converting = False
        with contextlib.suppress(EOFError):
            while reader.poll(LIMIT_S):
                outcome = reader.recv()
                if not (is_converting := outcome is None):
                    done += 1
                    yield outcome
        child.kill()
        child.join()
        if done < len(jobs):
            done += 1
            yield ("crashed" if is_converting else "not runnable"), "the process died"


def has_float32(model: onnx.ModelProto) -> bool:
    ends = [*model.graph.input, *model.graph.output]
    return any(f"elem_type: {onnx.TensorProto.FLOAT}\n" in str(value.type) for value in ends)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precisions", nargs="+")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the cases' names")
    parser.add_argument("--stored", action="store_true", help="store inputs after the first")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    ort.set_default_logger_severity(4)
    logging.getLogger("onnxq").setLevel(logging.ERROR)
    counts = {precision: Counter() for precision in args.precisions}
    jobs = [
        (case, precision)
        for case in collect_testcases(None)
        if has_float32(case.model) and any(part in case.name for part in args.only)
        for precision in args.precisions
    ]
    outcomes = outcomes_of(jobs, args.stored)
    for (case, precision), (outcome, detail) in zip(jobs, outcomes, strict=True):
        counts[precision][outcome] += 1
        if detail:
            print(precision, case.name, outcome, " ".join(detail.split())[:300], flush=True)
    for precision, count in counts.items():
        print(f"{precision}: " + ", ".join(f"{count[outcome]} {outcome}" for outcome in OUTCOMES))
    return int(any(count["crashed"] or count["wrong"] for count in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
