"""Fit the cost rule's rates to profiles of this CPU, and set its forecasts beside the truth.

    python benchmarks/kernel_costs.py

The rates go into `converter/targets/cpu.py`.
"""

import json
import math
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
from harness import workloads
from harness.options import Parser
from harness.report import MODEL, Column, Report
from harness.scoring import THREADS, Sample, Session, latencies_ms, read_samples
from scipy.optimize import nnls

from onnxq.conversion.config import ConvertConfig
from onnxq.conversion.pipeline import Pipeline
from onnxq.conversion.steps.costs import work_of
from onnxq.runtime.cpu_kind import cpu_kind
from onnxq.targets.cpu import TARGET
from onnxq.targets.rates import Work

MODELS = (
    *("resnet18", "resnet50", "mobilenetv3", "efficientnet", "yolox_nano", "ultraface_rfb320"),
    *("deeplab_v3_tflite", "yunet_n_dynamic"),
)
# The input that holds the weight.
CONVOLUTIONS = {"Conv": 1, "FusedConv": 1, "QLinearConv": 3}
OF_LAYERS = Work._fields.index("elements")
RUNS = 15
COLUMNS = (
    MODEL,
    Column("float_ms", "float32 (ms)", ".1f"),
    Column("measured", "All-integer / float32", ".2f"),
    Column("forecast", "Forecast", ".2f"),
    Column("in_use", "With the rates in use", ".2f"),
)


class Profile:
    """The work and the nanoseconds of each convolution's kernel, and those of a whole run."""

    def __init__(self, model: Path, sample: Sample) -> None:
        with tempfile.TemporaryDirectory() as folder:
            options = ort.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = THREADS, 3
            options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
            options.optimized_model_filepath = f"{folder}/optimized.onnx"
            session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
            for _ in range(RUNS):
                session.run(None, sample.feed)
            events = json.loads(Path(session.end_profiling()).read_text())
            graph = onnx.load(options.optimized_model_filepath).graph
        runs = defaultdict(list)
        for event in events:
            runs[event["name"]].append(event)
        shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
        self.kernels: list[tuple[Work, float]] = []
        for node in (node for node in graph.node if node.op_type in CONVOLUTIONS and node.name):
            own = runs[f"{node.name}_kernel_time"]
            [result] = own[0]["args"]["output_type_shape"][0].values()
            weight, results = shapes[node.input[CONVOLUTIONS[node.op_type]]], math.prod(result)
            macs = results * math.prod(weight[1:])
            kinds = (0, macs) if weight[1] == 1 else (macs, 0)
            time = 1000 * statistics.median(event["dur"] for event in own)
            self.kernels.append((Work(*kinds, math.prod(weight), results, 1), time))


def fitted(counts: list, times: list[float], scales: list[float]) -> np.ndarray:
    """Return the rates with the least squared error, each relative to its scale."""
    weights = 1 / np.array(scales)
    return nnls(np.array(counts, float) * weights[:, None], np.array(times) * weights)[0]


def rates_of(profiles: list[Profile], totals: list[Work], run_ns: list[float], kinds: int) -> Work:
    """What the layers' own kernels leave of each run gives the first `kinds` of the other rates."""
    works, times = zip(*(kernel for profile in profiles for kernel in profile.kernels), strict=True)
    layers = Work(*fitted([work[:OF_LAYERS] for work in works], times, np.sqrt(times)))
    left = [ns - total.nanoseconds(layers) for total, ns in zip(totals, run_ns, strict=True)]
    others = fitted([total[OF_LAYERS:][:kinds] for total in totals], left, run_ns)
    return Work(*(float(f"{rate:.2g}") for rate in (*layers[:OF_LAYERS], *others)))


def write_both(workload: workloads.Workload, in_float: Path, in_integers: Path) -> Work:
    """Convert with no step that adds a node, and return the work as the rule counts it."""
    quick = {"samples": 4, "gptq": False, "range_search": False}
    plain = {"equalization": False, "smoothing": False, "full_integer": True}
    config = ConvertConfig.of(precision="int8", data=workload.calibration, **quick, **plain)
    pipeline = Pipeline(workload.model, config)
    samples, _ = pipeline.sampler.take(None)
    made = pipeline.convert(pipeline.original.named, pipeline.scorers_on(samples), pipeline.recipe)
    ir.save(made.draft.model, in_float)
    ir.save(made.model, in_integers)
    works = work_of(made.draft.model, made.plan, made.draft.sizes, made.scheme.target)
    return Work(*np.sum([work for _, work in works], 0))


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--models", workloads.NAMES, MODELS)
    options = parser.parse_args()
    totals, profiles, times = [], [], []
    for name in options.models:
        workload = workloads.workload(name, options.cache, options.shared)
        files = [options.cache / f"{name}.all-{kind}.onnx" for kind in ("float", "integer")]
        totals.append(write_both(workload, *files))
        [sample] = read_samples(workload.validation, 1)
        profiles.append([Profile(file, sample) for file in files])
        times.append([1e6 * ms for ms in latencies_ms([*map(Session, files)], sample, 5)])
    found = [
        rates_of([x[side] for x in profiles], totals, [x[side] for x in times], kinds=1 + side)
        for side in (0, 1)
    ]
    print(f"In float: {found[0]}\nIn integers: {found[1]}")
    report, in_use = Report("kernels", COLUMNS, options), TARGET.kernels.rates[cpu_kind()]
    for name, work, (in_float, in_integers) in zip(options.models, totals, times, strict=True):
        row = {"model": name, "float_ms": in_float / 1e6, "measured": in_integers / in_float}
        for key, rates in (("forecast", found), ("in_use", in_use)):
            row[key] = work.nanoseconds(rates[1]) / work.nanoseconds(rates[0])
        report.add([row])
    report.show()


if __name__ == "__main__":
    main()
