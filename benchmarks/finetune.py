"""Set `onnxq finetune`, with no flags, beside the best of several `onnxq convert` runs.

python benchmarks/finetune.py
python benchmarks/finetune.py --precisions int8 fp8 --steps 200
python benchmarks/finetune.py --speed --device cuda
python benchmarks/finetune.py --speed --fixed-batch --precisions int4_weight
"""

import argparse
import json
import os
import statistics
import time
from functools import cached_property
from pathlib import Path

import onnxruntime as ort
from harness.options import Parser
from harness.process import ONNXQ, Command, run, say
from harness.report import AGREEMENT, MEGABYTE, PEAK, SQNR, TIME, TOP1, Column, Report, Row
from harness.scoring import Array, Sample, Score, Session, read_samples
from harness.workloads import workload

PRECISIONS = ("int4_weight", "int8", "fp8")
NAME = Column("name", "Run")
SPEED = Column("samples_per_second", "Samples/s", ".1f")
COLUMNS = (
    Column("precision", "Format"),
    NAME,
    SQNR,
    AGREEMENT,
    TOP1,
    Column("torch_sqnr_db", "PyTorch vs file (dB)", ".1f"),
    Column("runtime_sqnr_db", "File vs itself, unfused (dB)", ".1f"),
    SPEED,
    TIME,
    PEAK,
)
# What `convert` can do without widening a layer or changing the format.
RIVALS = {
    "default": [],
    "all-samples": ["--samples", 1000],
    "no-bias-correction": ["--samples", 1000, "--no-bias-correction"],
    "no-range-search": ["--samples", 1000, "--no-range-search"],
    "mse": ["--loss", "mse"],
}
TIMED_STEPS, BATCH = 8, 16
COMPARED_SAMPLES = 32


class ProbeRunner:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.workload = workload("resnet18", options.cache, options.shared)
        self._model = (
            exported_by_torch(options.cache) if options.fixed_batch else self.workload.model
        )
        self._data = options.shared / "data/imagenet/train.csv"

    def make(self, command: str, precision: str, name: str, flags: Command) -> tuple[Row, Path]:
        stem = f"resnet18.{precision}.{command}-{name}"
        output = self.options.cache / "converted" / f"{stem}.onnx"
        say(f"Making {output}")
        words = [*ONNXQ, command, self._model, "-o", output, "--data", self._data]
        words += ["--precision", precision, "--json", "--force", *flags]
        done = run(words, self.options.cache / "logs" / f"{stem}.log")
        row = {"precision": precision, "name": f"{command}, {name}", "seconds": done.seconds}
        row["peak_mb"] = done.peak_bytes / MEGABYTE
        return row | json.loads(done.stdout).get("training", {}), output

    def scored(self, row: Row, model: Path) -> Row:
        session, score = Session(model), Score(is_language_model=False)
        for sample, answer in self._reference:
            score.add(sample, answer, session.run(sample))
        if "torch_sqnr_db" in row:
            row["runtime_sqnr_db"] = self._against_itself(model, session)
        return row | score.figures()

    @cached_property
    def _reference(self) -> list[tuple[Sample, dict[str, Array]]]:
        samples = read_samples(self.workload.validation, self.options.eval_samples)
        original = Session(self.workload.model)
        return [(sample, original.run(sample)) for sample in samples]

    def _against_itself(self, model: Path, session: Session) -> float | None:
        """No simulation can be closer to a file than two ways of running that file are."""
        settings = ort.SessionOptions()
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        unfused, score = ort.InferenceSession(model, settings), Score(is_language_model=False)
        for sample, _ in self._reference[:COMPARED_SAMPLES]:
            fused = session.run(sample)
            score.add(sample, fused, dict(zip(fused, unfused.run(None, sample.feed), strict=True)))
        return score.figures().get("sqnr_db")


def exported_by_torch(cache: Path) -> Path:
    """Return ResNet-18 as `torch.onnx.export` writes it for one image, with that size inside."""
    if not (path := cache / "resnet18_batch1.onnx").exists():
        import timm
        import torch

        network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
        # The scale does not matter to the time, but only uint8 inputs take image files.
        network.register_forward_pre_hook(lambda _, inputs: inputs[0].float() / 255)
        image = torch.zeros(1, 3, 224, 224, dtype=torch.uint8)
        torch.onnx.export(network, (image,), path, external_data=False)
    return path


def accuracy(bench: ProbeRunner, report: Report) -> None:
    options = bench.options
    flags = ["--device", options.device, *(["--steps", options.steps] if options.steps else [])]
    name = f"{options.steps}-steps" if options.steps else "default"
    for precision in options.precisions:
        for rival in options.rivals:
            if rival != "no-range-search" or not precision.endswith("_weight"):
                report.add([bench.scored(*bench.make("convert", precision, rival, RIVALS[rival]))])
        report.add([bench.scored(*bench.make("finetune", precision, name, flags))])


def speed(bench: ProbeRunner, report: Report) -> None:
    """Each figure is the median of a few steps after the first."""
    device = bench.options.device
    for amp in (False,) if bench.options.fixed_batch else (False, True):
        suffix = ", amp" * amp
        report.add([{"name": f"timm{suffix}", "samples_per_second": plain_speed(device, amp)}])
        for precision in ("fp32", *bench.options.precisions):
            flags = ["--device", device, "--steps", TIMED_STEPS, "--eval-every", TIMED_STEPS]
            flags += ["--samples", 8, *["--amp"] * amp]
            row, output = bench.make("finetune", precision, "timed", flags)
            lines = (output.with_suffix(".checkpoints") / "metrics.csv").read_text().splitlines()
            column = lines[0].split(",").index("samples_per_second")
            median = statistics.median(float(line.split(",")[column]) for line in lines[2:])
            name = f"finetune, {row['objective']}{suffix}"
            report.add([{"precision": precision, "name": name, "samples_per_second": median}])


def plain_speed(device: str, amp: bool) -> float:
    """Train timm's ResNet-18 the usual way, on one batch that is already on the device."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # As `onnxq finetune` does.
    import timm
    import torch

    network = timm.create_model("resnet18").to(device, memory_format=torch.channels_last)
    images = torch.randn(BATCH, 3, 224, 224, device=device).to(memory_format=torch.channels_last)
    labels, kind = torch.arange(BATCH, device=device), torch.device(device).type
    adam = torch.optim.Adam(network.parameters(), fused=True)
    scaler, speeds = torch.amp.GradScaler(kind, enabled=amp), []
    for _ in range(TIMED_STEPS):
        began = time.perf_counter()
        adam.zero_grad()
        with torch.autocast(kind, enabled=amp):
            loss = torch.nn.functional.cross_entropy(network(images), labels)
        scaler.scale(loss).backward()
        scaler.step(adam)
        scaler.update()
        loss.item()  # Waits for a GPU.
        speeds.append(BATCH / (time.perf_counter() - began))
    return statistics.median(speeds[1:])


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--precisions", PRECISIONS)
    parser.add_names("--rivals", RIVALS)
    parser.add_count("--steps", None, "steps of training; default: onnxq's")
    parser.add_count("--eval-samples", None, "samples to score; default: all")
    parser.add_argument("--device", default="cpu", help="default: cpu")
    parser.add_argument("--speed", action="store_true", help="samples/s beside plain PyTorch")
    parser.add_argument(
        "--fixed-batch", action="store_true", help="time PyTorch's own export for a batch of 1"
    )
    options = parser.parse_args()
    if options.fixed_batch and not options.speed:
        parser.error("--fixed-batch goes with --speed.")
    report = Report("finetune_speed" if options.speed else "finetune", COLUMNS, options)
    (speed if options.speed else accuracy)(ProbeRunner(options), report)
    report.show()


if __name__ == "__main__":
    main()
