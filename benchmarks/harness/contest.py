"""Several conversions of one model, made in separate processes and then judged side by side."""

import argparse
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir

from harness.environments import python_for
from harness.process import ONNXQ, Command, CommandError, reason_in, run, say
from harness.report import MEGABYTE, Row
from harness.scoring import (
    THREADS,
    HostSession,
    Sample,
    Score,
    Session,
    latencies_ms,
    read_samples,
    usual,
)
from harness.workloads import as_drawn, workload
from onnxq.runtime.hosting.host import Host
from onnxq.runtime.support import with_emulated_fp4

FLOAT32 = "float32"
_PEER_CALLS = Path(__file__).with_name("peer_calls.py")
# The float32 outputs of this many samples are held at once.
_CHUNK = 16


def _stand_in(file: Path) -> Path:
    """ONNX Runtime has no kernels for four-bit floats, so onnxq's exact stand-in is scored."""
    ir.save(with_emulated_fp4(ir.load(file)), path := file.with_suffix(".emulated.onnx"))
    return path


class Contest:
    """Gathers a row for the float32 model and one for each entry. A failure spoils only its row."""

    def __init__(self, model: str, options: argparse.Namespace, host: Host | None = None) -> None:
        """With a `host`, all run there, and are scored against float32 on ONNX Runtime."""
        self._host = host
        self.workload = workload(model, options.cache, options.shared)
        self.rows: dict[str, Row] = {}
        self._options = options
        self._files: dict[str, Path] = {}
        self._suffixes: dict[str, str] = {}
        self._row(FLOAT32)
        self._admit(FLOAT32, self.workload.model)

    @property
    def calibration_flags(self) -> Command:
        return ["--data", self.workload.calibration, "--samples", self._options.samples]

    def enter_onnxq(self, name: str, *flags: object, onnxq: Command = ONNXQ) -> Row:
        """Convert with `onnxq convert`. The row also gets the steps that applied."""
        with self._attempt(name) as row:
            # onnxq draws its samples, and must come to those that the peers take.
            calibration = self.workload.calibration
            flags = tuple(as_drawn(calibration) if x == calibration else x for x in flags)
            force = ["--force"] if onnxq == ONNXQ else []  # Release 0.3.0 has no such flag.
            command = [*onnxq, "convert", self.workload.model, "--json", *force, *flags]
            summary = json.loads(self._convert(name, command))
            row["steps"] = {step: len(layers) for step, layers in summary["steps"].items()}
            row.update(layer_counts=summary["layer_counts"], warnings=summary["warnings"])
            row["verdict"] = summary["verdict"]
            if any("fp4" in precision for precision in summary["layer_counts"]):
                self._files[name] = _stand_in(self._files[name])
        return row

    def enter_peer(self, tool: str, *flags: object, name: str = "", suffix: str = ".onnx") -> Row:
        """Convert with one of the calls in peer_calls.py, whose name is the row's by default."""
        with self._attempt(name := name or tool) as row:
            self._suffixes[name] = suffix
            call = [python_for(tool, self._options.cache), _PEER_CALLS, tool, self.workload.model]
            kind = ["--kind", self.workload.kind]
            self._convert(name, [*call, *kind, *self.calibration_flags, *flags])
        return row

    def judge(self, count: int | None, rounds: int = 0) -> list[Row]:
        """Score `count` validation samples, or all for None, then time `rounds` rounds."""
        samples = read_samples(self.workload.validation, count)
        say(f"{self.workload.name}: scoring on {len(samples)} samples")
        # Samples run side by side, which keeps the cores busier than threads within one run do.
        sessions = {FLOAT32: Session(self.workload.model, threads=1)}
        for name in (name for name in self._files if name != FLOAT32):
            with self._attempt(name, Exception):
                sessions[name] = self._open(name, threads=1)
        with ThreadPoolExecutor(THREADS) as pool:
            self._score(sessions, samples, pool)
        if rounds:
            say(f"{self.workload.name}: timing {rounds} rounds")
            times = self.latencies_ms([*sessions], samples[0], rounds)
            for name, ms in zip(sessions, times, strict=True):
                self.rows[name].update(latency_ms=ms, latency_share=ms / times[0])
        return list(self.rows.values())

    def latencies_ms(self, names: list[str], sample: Sample, rounds: int) -> list[float]:
        """Each round loads the models anew: two sessions of one file can differ by a tenth."""
        return usual([latencies_ms([*map(self._open, names)], sample, 1) for _ in range(rounds)])

    def _open(self, name: str, threads: int = THREADS) -> Session:
        file = self._files[name]
        if file.suffix == ".xml":  # OpenVINO's own format, with the original's inputs and outputs.
            assert self._host is not None
            return HostSession(self._host, self.workload.model, path=str(file))
        return HostSession(self._host, file) if self._host else Session(file, threads)

    def _output(self, name: str) -> Path:
        suffix = self._suffixes.get(name, ".onnx")
        return self._options.cache / "converted" / f"{self.workload.name}.{name}{suffix}"

    def _convert(self, name: str, command: Command) -> str:
        output = self._output(name)
        output.parent.mkdir(exist_ok=True)
        output.unlink(missing_ok=True)
        say(f"{self.workload.name}: converting, {name}")
        done = run([*command, "-o", output], self._options.cache / "logs" / f"{output.stem}.log")
        self.rows[name].update(seconds=done.seconds, peak_mb=done.peak_bytes / MEGABYTE)
        self._admit(name, output)
        return done.stdout

    def _score(
        self, sessions: dict[str, Session], samples: list[Sample], pool: ThreadPoolExecutor
    ) -> None:
        """Score every session, and remove from `sessions` those that fail."""
        scores = {name: self._new_score() for name in sessions}
        for start in range(0, len(samples), _CHUNK):
            chunk = samples[start : start + _CHUNK]
            reference = list(pool.map(sessions[FLOAT32].run, chunk))
            for sample, expected in zip(chunk, reference, strict=True):
                scores[FLOAT32].add(sample, expected, expected)
            for name in [name for name in sessions if name != FLOAT32]:
                with self._attempt(name, Exception) as row:
                    actual = pool.map(sessions[name].run, chunk)
                    for scored in zip(chunk, reference, actual, strict=True):
                        scores[name].add(*scored)
                if "failure" in row:
                    del sessions[name]
        for name in sessions:
            self.rows[name].update(scores[name].figures(), eval_samples=len(samples))

    def _new_score(self) -> Score:
        return Score(self.workload.kind == "language", self.workload.name == "yolox_nano")

    def _row(self, name: str) -> Row:
        return self.rows.setdefault(name, {"model": self.workload.name, "name": name})

    def _admit(self, name: str, file: Path) -> None:
        self._files[name] = file
        parts = [file, *[file.with_suffix(".bin")] * (file.suffix == ".xml")]
        self.rows[name]["size_mb"] = sum(part.stat().st_size for part in parts) / MEGABYTE

    @contextmanager
    def _attempt(self, name: str, expected: type[Exception] = CommandError) -> Iterator[Row]:
        """Record an `expected` error as the row's failure. The runtime's share no narrower base."""
        row = self._row(name)
        try:
            yield row
        except expected as error:
            row["failure"] = reason_in(" ".join(str(error).split()))
            say(f"{self.workload.name}: {name} failed: {row['failure']}")
