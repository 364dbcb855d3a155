"""Set six jobs in one `onnxq batch` beside six calls of `onnxq convert`, and time a rerun.

python benchmarks/batch.py
python benchmarks/batch.py --models distilbert --sets losses --jobs 1
"""

import argparse
import filecmp
import itertools
import json
import shutil

from harness import workloads
from harness.options import Parser, positive
from harness.process import ONNXQ, run, say
from harness.report import MODEL, Column, Report, Row

SETS = {
    "losses": {"precision": ["int8"], "loss": ["mse", "mae", "snr", "kld", "cos_dist", "gptq"]},
    "mixed": {"precision": ["int8", "fp8"], "loss": ["mse", "mae", "kld"]},
    "precisions": {
        "precision": ["fp16", "fp8", "fp8_weight", "int8", "int8_weight", "int4_weight"]
    },
}
COLUMNS = (
    MODEL,
    Column("set", "Six jobs"),
    Column("jobs", "--jobs", "d"),
    Column("convert_s", "convert (s)", ".1f"),
    Column("batch_s", "batch (s)", ".1f"),
    Column("ratio", "Ratio", ".2f"),
    Column("rerun_s", "Rerun (s)", ".2f"),
    Column("same", "Same bytes", "d"),
)


def measure(model: str, name: str, options: argparse.Namespace) -> list[Row]:
    workload, lists = workloads.workload(model, options.cache, options.shared), SETS[name]
    folder = options.cache / "converted" / "batch"
    log = options.cache / "logs" / f"batch.{model}.{name}.log"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "alone").mkdir(parents=True)

    say(f"{model}, {name}: convert")
    convert_s, files = 0.0, []
    for values in itertools.product(*lists.values()):
        files.append(f"{'.'.join(values)}.onnx")
        flags = [f"--{key}={value}" for key, value in zip(lists, values, strict=True)]
        flags += ["--data", workload.calibration, "-o", folder / "alone" / files[-1]]
        convert_s += run([*ONNXQ, "convert", workload.model, *flags], log).seconds

    rows = []
    for jobs in options.jobs:
        say(f"{model}, {name}: batch --jobs {jobs}")
        template = ".".join(f"{{{key}}}" for key in lists)
        job = lists | {
            "model": str(workload.model.absolute()),
            "data": str(workload.calibration.absolute()),
            "output": f"{jobs}/{template}.onnx",
        }
        file = folder / f"{jobs}.toml"
        file.write_text("[[job]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in job.items()))
        batch_s, rerun_s = (run([*ONNXQ, "batch", file, "-j", jobs], log).seconds for _ in range(2))
        same, _, _ = filecmp.cmpfiles(folder / "alone", folder / str(jobs), files, shallow=False)
        times = {"convert_s": convert_s, "batch_s": batch_s, "rerun_s": rerun_s}
        row = {"model": model, "set": name, "jobs": jobs, "same": len(same)}
        rows.append(row | times | {"ratio": batch_s / convert_s})
    return rows


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--models", workloads.NAMES, ["resnet18"])
    parser.add_names("--sets", SETS)
    parser.add_argument(
        "--jobs", nargs="+", type=positive, default=[1, 2], metavar="N", help="default: 1 2"
    )
    options = parser.parse_args()
    report = Report("batch", COLUMNS, options)
    for model, name in itertools.product(options.models, options.sets):
        report.add(measure(model, name, options))
    report.show()


if __name__ == "__main__":
    main()
