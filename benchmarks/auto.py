"""`--precision auto` with only `--data`, beside the named precisions and the publisher's own file.

The script fails if auto misses a target on some model.
"""

import logging
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from harness.options import Parser
from harness.process import say
from harness.report import LATENCY, MODEL, TIME, Column, Report, Row
from harness.verdicts import sound, vision
from harness.verdicts.case import Case
from harness.verdicts.models import HALVES
from harness.verdicts.trial import Trial
from huggingface_hub import hf_hub_download, snapshot_download

import onnxq
from onnxq.analysis.speed import paces_of
from onnxq.generation.graphs import Graphs

_SHARED = (
    *("resnet18", "distilbert", "yolox_nano", "deeplab_v3", "minilm", "e5", "reranker", "squad"),
    *("whisper", "distilgpt2"),
)
MODELS = {name: (HALVES["fit"] | HALVES["test"])[name] for name in _SHARED} | {
    "mobilenetv3_small": vision.imagenet("timm:mobilenetv3_small_100.lamb_in1k", ()),
    "piper": sound.voice("ljspeech", sentences=48),
}
PUBLISHED = {"minilm": "Xenova/all-MiniLM-L6-v2", "whisper": "Xenova/whisper-tiny"}
# The others compute in float32 on a CPU, with Casts added.
WEIGHTS_ONLY = ("int8_weight", "int4_weight")
MOST_SIZE, MOST_LATENCY, MOST_TIME = 0.4, 1.05, {True: 1.5, False: 4}
COLUMNS = (
    MODEL,
    Column("task", "Task"),
    Column("file", "File"),
    Column("own_verdict", "Its own verdict"),
    Column("verdict", "On other data"),
    Column("lost", "Metric lost (%)", ".1f"),
    Column("size", "Size / float32", ".2f"),
    LATENCY,
    Column("latency", "/ fastest good", ".2f"),
    TIME,
    Column("time", "/ int8", ".2f"),
    Column("missed", "Missed"),
)


def converted(case: Case, precision: str, *, has_data: bool = True) -> tuple[Path, Row]:
    options = {key: x for key, x in case.options.items() if key != "labels"}
    path = case.model.with_name(f"{case.model.stem}.latest-{precision}{case.model.suffix}")
    path.with_name(f"{path.name}.answers").unlink(missing_ok=True)
    say(f"Making {path}")
    start, data = time.perf_counter(), {"data": case.calibration} | options if has_data else {}
    result = onnxq.convert(case.model, precision=precision, **data)
    result.save(path, force=True)
    chosen = "; ".join(x.name for x in result.candidates if x.chosen_as)
    row = {
        "file": f"auto: {chosen}" if chosen else precision,
        "seconds": time.perf_counter() - start,
    }
    return path, row | {"own_verdict": result.evidence.verdict}


def published(name: str, case: Case) -> Path:
    """Its quantized graphs take the names of the float ones."""
    graphs = ["model"] if case.model.is_file() else ["encoder_model", "decoder_model_merged"]
    folder = case.model.with_name(f"{name}.published")
    (folder / "onnx").mkdir(parents=True, exist_ok=True)
    for file in Path(snapshot_download(PUBLISHED[name], allow_patterns="*.json")).glob("*.json"):
        shutil.copyfile(file, folder / file.name)
    for graph in graphs:
        file = hf_hub_download(PUBLISHED[name], f"onnx/{graph}_quantized.onnx")
        shutil.copyfile(file, folder / f"onnx/{graph}.onnx")
    return folder / "onnx/model.onnx" if case.model.is_file() else folder


def rows_of(name: str, case: Case) -> Iterator[Row]:
    trial = Trial(case)

    def latencies(paths: list[Path]) -> list[float]:
        runners = [*map(trial.runner_of, paths)]
        return [x.latency_ms for x in paces_of(runners, trial.original[0][0].feed, budget_s=2)]

    (_, plain), (auto, chosen) = files = [converted(case, x) for x in ("int8", "auto")]
    # Data does not change the speed of these, so only one that could win is calibrated.
    quick = [converted(case, x, has_data=False)[0] for x in WEIGHTS_ONLY]
    own, *others = latencies([auto, *quick])
    files += (converted(case, x) for x, ms in zip(WEIGHTS_ONLY, others, strict=True) if ms < own)
    files += [(published(name, case), {"file": "the publisher's"})] if name in PUBLISHED else []
    files.insert(0, (case.model, {"file": "float32", "own_verdict": "good"}))
    baseline = trial.metric_of(trial.original, trial.scores_of(trial.original)[0])
    for (path, row), ms in zip(files, latencies([path for path, _ in files]), strict=True):
        score, _ = trial.scores_of(answers := trial.answers_of(path))
        row |= {"task": score.task, "verdict": score.verdict, "latency_ms": ms}
        row["lost"] = 100 * (1 - trial.metric_of(answers, score) / baseline)
        row["size"] = Graphs(path).size_bytes / Graphs(case.model).size_bytes
    named = (row for path, row in files if path != auto and row.get("own_verdict") == "good")
    chosen["latency"] = chosen["latency_ms"] / min(row["latency_ms"] for row in named)
    chosen["time"] = chosen["seconds"] / plain["seconds"]
    misses = {
        "verdict": chosen["own_verdict"] != "good",
        "size": chosen["size"] >= MOST_SIZE,
        "latency": chosen["latency"] > MOST_LATENCY,
        "time": chosen["time"] > MOST_TIME[plain["own_verdict"] == "good"],
    }
    chosen["missed"] = ", ".join(key for key, is_missed in misses.items() if is_missed)
    return (row for _, row in files)


def main() -> int:
    parser = Parser(__doc__)
    parser.add_names("--models", MODELS)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    report = Report("auto", COLUMNS, options)
    (folder := options.cache / "verdicts").mkdir(parents=True, exist_ok=True)
    for name in options.models:
        case = MODELS[name](folder / f"{name}.onnx", options.shared / "data")
        report.add({"model": name} | row for row in rows_of(name, case))
    report.show()
    return any(row.get("missed") for row in report.rows)


if __name__ == "__main__":
    sys.exit(main())
