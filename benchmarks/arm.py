"""Set onnxq's figures for `--cpu arm` beside the answers of ONNX Runtime's aarch64 build.

python benchmarks/arm.py --python "qemu-aarch64 -cpu neoverse-n1 -L ROOT PREFIX/bin/python"

That Python needs onnxruntime and NumPy. benchmarks/README.md says how to get one.
"""

import pickle
import shlex
import tempfile
from pathlib import Path

from harness import workloads
from harness.contest import Contest
from harness.options import Parser
from harness.process import run
from harness.report import MODEL, Column, Report, Row
from harness.scoring import Score, Session, read_samples

import onnxq

PRECISIONS = ("fp16", "int8", "int8_weight", "int4_weight")
COLUMNS = (
    MODEL,
    Column("name", "Format"),
    Column("here_db", "SQNR here (dB)", ".1f"),
    Column("onnxq_db", "The verdict's (dB)", ".1f"),
    Column("arm_db", "On aarch64 (dB)", ".1f"),
)
_SCRIPT = """
import pickle, sys, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
names, feeds = [x.name for x in session.get_outputs()], pickle.load(open(sys.argv[2], "rb"))
pickle.dump([dict(zip(names, session.run(None, x))) for x in feeds], open(sys.argv[2], "wb"))
"""


class OnArm(Contest):
    def measure(self, precision: str) -> Row:
        flags = ["--cpu", "arm", "--precision", precision, *self.calibration_flags]
        row = self.enter_onnxq(name := f"arm-{precision}", *flags)
        file, options = self._files[name], self._options
        samples = read_samples(self.workload.validation, options.eval_samples or 4)
        feeds, expected = (
            [x.feed for x in samples],
            [*map(Session(self.workload.model).run, samples)],
        )
        with tempfile.TemporaryDirectory() as folder:
            (exchanged := Path(folder, "arrays")).write_bytes(pickle.dumps(feeds))
            command = [*shlex.split(options.python), "-c", _SCRIPT, file, exchanged]
            run(command, options.cache / "logs" / f"{file.stem}.qemu.log")
            there = pickle.loads(exchanged.read_bytes())
        for key, outputs in ("here_db", map(Session(file).run, samples)), ("arm_db", there):
            score = Score(is_language_model=False)
            for scored in zip(samples, expected, outputs, strict=True):
                score.add(*scored)
            row[key] = score.figures()["sqnr_db"]
        if precision == "fp16":  # It takes no calibration, so all samples can give the verdict.
            result = onnxq.convert(self.workload.model, precision="fp16", cpu="arm", data=feeds * 8)
            row["onnxq_db"] = result.evidence.sqnr_db
        return row


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("--python", required=True, help="the command of an aarch64 Python")
    parser.add_names("--models", workloads.NAMES, ["mobilenetv2", "minilm"])
    parser.add_names("--precisions", PRECISIONS)
    parser.add_sample_counts("4")
    options = parser.parse_args()
    report = Report("arm", COLUMNS, options)
    for model in options.models:
        contest = OnArm(model, options)
        report.add([*map(contest.measure, options.precisions)])
    report.show()


if __name__ == "__main__":
    main()
