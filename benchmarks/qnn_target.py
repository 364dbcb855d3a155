"""Convert with --target qnn, beside ONNX Runtime's QNN recipe and AIMET, and score each file on
the CPU provider and on the HTP simulator.

Exits 1 if onnxq misses a target. The peers' files and all scores are made once, and the simulator
gives no speed.

python benchmarks/qnn_target.py
python benchmarks/qnn_target.py --models mobilenetv3 --tools onnxq ort-qnn --htp-samples 16
"""

import argparse
import sys
from collections.abc import Iterable
from functools import cached_property, partial
from importlib.metadata import version

import onnx_ir as ir
from harness import workloads
from harness.contest import FLOAT32, Contest
from harness.environments import pinned_version
from harness.memo import fingerprint, remembered
from harness.options import Parser
from harness.process import Command, say
from harness.report import AGREEMENT, MODEL, SIZE, SQNR, Column, Report, Row
from harness.scoring import Array, Sample, Session, read_samples

from onnxq.runtime.hosting.session import HostedSession
from onnxq.runtime.hosting.worker import HostError
from onnxq.targets.qnn.backend import HOST

MODELS = ("mobilenetv2", "mobilenetv3", "efficientnet", "yolox_nano")
PRECISIONS = {8: "int8", 16: "w8a16"}
OWN, BUDGETED = "onnxq", "onnxq-min-agreement"
# Each peer's call, and its way to calibrate each width. Clipping gains nothing at 16 bits.
PEERS = {
    "ort-qnn": ("ort-qnn", {8: "MinMax", 16: "MinMax"}),
    "ort-qnn-percentile": ("ort-qnn", {8: "Percentile"}),
    "aimet": ("aimet", {8: "tf_enhanced", 16: "min_max"}),
    "aimet-adaround": ("aimet", {8: "tf_enhanced", 16: "min_max"}),
}
LEAD_DB, MIN_AGREEMENT = 4.0, 95
# The prefix of each runtime's keys in a row.
RUNTIMES = {"the CPU": "", "the HTP": "htp_"}
_VERSIONS = {
    "onnxruntime": version("onnxruntime"),
    "onnxruntime-qnn": version("onnxruntime-qnn"),
    "aimet-onnx": pinned_version("aimet"),
}

COLUMNS = (
    MODEL,
    Column("bits", "Bits", "d"),
    Column("tool", "Tool"),
    SQNR,
    Column("worst_db", "Worst sample (dB)", ".1f"),
    AGREEMENT,
    Column("lead_db", "Lead (dB)", "+.1f"),
    Column("htp_sqnr_db", "HTP SQNR (dB)", ".1f"),
    Column("htp_agreement", "HTP agreement (%)", ".1f"),
    Column("htp_lead_db", "HTP lead (dB)", "+.1f"),
    Column("htp_gap_db", "HTP less CPU (dB)", "+.1f"),
    SIZE,
    Column("layers", "Layers"),
    Column("htp_failure", "On the HTP"),
)

Outputs = dict[str, Array]


class OnTheHtp(Contest):
    """A contest that reuses whatever it can, since the peers and the simulator are slow."""

    def enter(self, tool: str, bits: int) -> None:
        name, options = f"qnn.{tool}.{bits}", self._options
        if tool == OWN:
            row = self._enter_own(name, bits, *self.calibration_flags)
        elif tool == BUDGETED and (self.workload.name, bits) == ("mobilenetv3", 8):
            data = workloads.pickled("imagenet_train", options.cache, options.shared / "data")
            budget = ["--min-agreement", MIN_AGREEMENT, "--samples", options.samples]
            row = self._enter_own(name, bits, "--data", data, *budget)
        elif tool in PEERS and bits in PEERS[tool][1]:
            call, ranges = PEERS[tool]
            flags = ["--bits", bits, "--ranges", ranges[bits]]
            if tool.endswith("adaround"):
                sources = [self.workload.model, *self.calibration_flags, options.iterations]
                folder = options.cache / "adaround" / fingerprint([*sources, _VERSIONS])[:16]
                flags += [f"--adaround={folder.resolve()}", "--iterations", options.iterations]
            row = self.enter_peer(call, *flags, name=name)
        else:
            return
        row.update(tool=tool, bits=bits)

    def judge_on_both(self) -> list[Row]:
        self.rows[FLOAT32]["tool"] = FLOAT32
        few = min(self._options.htp_samples, len(self._samples))
        for name in (name for name in self._files if name != FLOAT32):
            with self._attempt(name, Exception) as row:
                row.update(self._figures(name, "cpu", len(self._samples)))
                if self._options.no_htp:
                    continue
                try:
                    found = self._figures(name, "htp", few)
                except HostError as error:
                    row["htp_failure"] = str(error)
                    continue
                found["gap_db"] = found["sqnr_db"] - self._figures(name, "cpu", few)["sqnr_db"]
                row.update({f"htp_{key}": figure for key, figure in found.items()})
        return list(self.rows.values())

    def _enter_own(self, name: str, bits: int, *flags: object) -> Row:
        for key, array in self._samples[0].feed.items():
            flags += ("--shape", f"{key}={','.join(map(str, array.shape))}")
        row = self.enter_onnxq(name, "--target", "qnn", "--precision", PRECISIONS[bits], *flags)
        row["layers"] = ", ".join(f"{n} {x}" for x, n in row.get("layer_counts", {}).items())
        return row

    def _convert(self, name: str, command: Command) -> str:
        file = self._output(name)
        receipt = file.with_suffix(".json")
        if not file.exists() or (OWN in name and not self._options.keep_converted):
            receipt.unlink(missing_ok=True)
        # The first two words only tell where the interpreter and the checkout are.
        sources = [*command[2:], _VERSIONS]
        printed = remembered(receipt, sources, partial(super()._convert, name, command))
        self._admit(name, file)
        return printed

    @cached_property
    def _samples(self) -> list[Sample]:
        return read_samples(self.workload.validation, self._options.eval_samples)

    @cached_property
    def _reference(self) -> list[Outputs]:
        return list(map(Session(self.workload.model, threads=1).run, self._samples))

    def _figures(self, name: str, runtime: str, count: int) -> dict[str, float]:
        def measure() -> dict[str, float]:
            say(f"{self.workload.name}: scoring {name} on the {runtime.upper()}, {count} samples")
            outputs = {"cpu": self._on_cpu, "htp": self._on_htp}[runtime](name, count)
            score = self._new_score()
            for scored in zip(self._samples[:count], self._reference[:count], outputs, strict=True):
                score.add(*scored)
            return score.figures() | {"eval_samples": count}

        file = self._files[name]
        chip = self._options.soc_model if runtime == "htp" else None
        path = self._options.cache / "scores" / f"{file.stem}.{runtime}{chip or ''}.{count}.json"
        sources = [file, self.workload.model, self.workload.validation, _VERSIONS]
        return remembered(path, sources, measure)

    def _on_cpu(self, name: str, count: int) -> Iterable[Outputs]:
        # Without VNNI, fused kernels overflow on full 8-bit weights, which the HTP's do not.
        session = Session(self._files[name], threads=1, fuses_qdq=False)
        return map(session.run, self._samples[:count])

    def _on_htp(self, name: str, count: int) -> Iterable[Outputs]:
        chip = str(self._options.soc_model or 0)
        session = HostedSession(HOST, ir.load(self._files[name]), name, soc_model=chip)
        return [session.named(sample.feed) for sample in self._samples[:count]]


def measure(model: str, options: argparse.Namespace) -> list[Row]:
    contest = OnTheHtp(model, options)
    for bits in PRECISIONS:
        for tool in options.tools:
            contest.enter(tool, bits)
    rows = contest.judge_on_both()
    for own in (row for row in rows if row["tool"] == OWN):
        peers = [row for row in rows if row["tool"] in PEERS and row["bits"] == own["bits"]]
        for prefix in RUNTIMES.values():
            key = f"{prefix}sqnr_db"
            if key in own and (figures := [row[key] for row in peers if key in row]):
                own[f"{prefix}lead_db"] = own[key] - max(figures)
    return rows


def shortfalls(row: Row) -> list[str]:
    found = [row[key] for key in ("failure", "htp_failure") if key in row]
    for runtime, prefix in RUNTIMES.items():
        if (lead := row.get(f"{prefix}lead_db", LEAD_DB)) < LEAD_DB:
            found.append(f"the lead on {runtime} is {lead:.1f} dB, and not {LEAD_DB:.0f}.")
    if row["tool"] == BUDGETED and "agreement" in row:
        if row["agreement"] < MIN_AGREEMENT:
            found.append(f"agreement is {row['agreement']:.1f}% on the validation images.")
        if 2 * row["layer_counts"].get(PRECISIONS[8], 0) < sum(row["layer_counts"].values()):
            found.append("fewer than half of the layers are at 8 bits.")
    return [f"{row['model']}, {row['tool']}, {row['bits']} bits: {text}" for text in found]


def main() -> None:
    parser = Parser(__doc__)
    parser.add_names("--models", workloads.NAMES, MODELS)
    parser.add_names("--tools", (OWN, BUDGETED, *PEERS))
    parser.add_sample_counts("all")
    parser.add_count("--htp-samples", 4, "samples to score on the simulator, at seconds each")
    parser.add_argument("--no-htp", action="store_true", help="score on the CPU provider alone")
    parser.add_count("--soc-model", None, "QNN's number for the chip to simulate, such as 57")
    parser.add_count("--iterations", 300, "AdaRound's steps for each layer")
    parser.add_argument("--keep-converted", action="store_true", help="reuse onnxq's files too")
    options = parser.parse_args()
    report = Report("qnn_target", COLUMNS, options, **_VERSIONS)
    for model in options.models:
        report.add(measure(model, options))
    report.show()
    own = (row for row in report.rows if row["tool"] in (OWN, BUDGETED))
    sys.exit("\n".join(text for row in own for text in shortfalls(row)) or 0)


if __name__ == "__main__":
    main()
