"""llama.cpp's formats with an importance matrix, measured by its own programs."""

import json
import re
import shutil
import statistics
from functools import partial
from pathlib import Path

import numpy as np

from harness.generative.language import STEPS, WINDOW, Texts
from harness.generative.workspace import Workspace
from harness.process import CommandError, Run, say
from harness.report import MEGABYTE, Row
from harness.scoring import THREADS, Array

_FILE, _LOGITS, _IMPORTANCE = "model.gguf", "logits.bin", "imatrix.gguf"
# As many as `onnxq convert` takes.
_CALIBRATION_WINDOWS = 128
# A file of logits starts with a magic word and three sizes. The tokens follow.
_HEADER_BYTES = 8 + 3 * 4
_INSTRUCTIONS = re.compile(r"\b((?:SSE|AVX|AMX|NEON|DOTPROD|SVE)\w*) = 1")
_FIGURES = {
    "late_kl": r"Mean +KLD",
    "late_agreement": r"Same top p",
    "late_perplexity": r"Mean PPL\(Q\)",
}


class LlamaCpp:
    def __init__(
        self, space: Workspace, programs: Path | None, checkpoint: Path, pre_tokenizer: str
    ) -> None:
        """Find the programs in the folder `programs`, or else on PATH."""
        if not (quantize := shutil.which("llama-quantize", path=programs)):
            where = f"in {programs}" if programs else "on PATH"
            raise CommandError(f"Skipped: llama-quantize is not {where}. See --llama-cpp.")
        self._space, self._programs = space, Path(quantize).parent

        def write(folder: Path) -> None:
            paths = {"checkpoint": checkpoint, "output": folder / _FILE}
            space.call("gguf", "gguf.write", pre_tokenizer=pre_tokenizer, **paths)

        def weigh(folder: Path) -> None:
            folder.mkdir()
            text = ["-f", space.calibration_text, "-c", WINDOW, "--chunks", _CALIBRATION_WINDOWS]
            flags = ["-t", THREADS, "--no-ppl", "-o", folder / _IMPORTANCE]
            self._run("imatrix", "-m", self._original / _FILE, *text, *flags)

        self._original = space.kept(f"{checkpoint.name}.gguf-f32", write)
        name = f"{self._original.name}.importance-{_CALIBRATION_WINDOWS}"
        self._importance = space.kept(name, weigh, self._original)

    def quantized(self, kind: str) -> Path:
        def make(folder: Path) -> None:
            folder.mkdir()
            importance = "--imatrix", self._importance / _IMPORTANCE
            self._run("quantize", *importance, self._original / _FILE, folder / _FILE, kind)

        return self._space.kept(f"{self._importance.name}.{kind}", make, self._importance)

    def tensor_bytes(self, kind: str) -> int:
        """The file also holds the tokenizer, which the size of a folder leaves out."""
        folder = self.quantized(kind)
        count = partial(self._space.call, "gguf", "gguf.tensor_bytes", path=folder / _FILE)
        return self._space.remembered(f"{folder.name}.size", [folder], None, count)

    def measure(self, kind: str, texts: Texts, rounds: int) -> Row:
        folder, row = self.quantized(kind), {"size_mb": self.tensor_bytes(kind) / MEGABYTE}
        for text, windows in texts.items():
            score = partial(self._score, folder / _FILE, text, windows)
            found = self._space.remembered(
                f"{folder.name}.{text}", [folder], windows.tolist(), score
            )
            row |= {f"{text}_{key}": value for key, value in found.items()}
        return row | (self._build() | self._time(folder / _FILE, rounds) if rounds else {})

    def _score(self, quantized: Path, text: str, windows: Array) -> Row:
        flags, original = ["-t", THREADS, "-c", WINDOW, "--kl-divergence-base"], self._original

        def write_logits(folder: Path) -> None:
            folder.mkdir()
            source = ["-f", self._space.test_texts()[text], "--chunks", len(windows)]
            self._run("perplexity", "-m", original / _FILE, *flags, folder / _LOGITS, *source)

        say(f"Scoring {quantized.parent.name} on {text}")
        name = f"{original.name}.logits-{text}-{len(windows)}"
        logits = self._space.kept(name, write_logits, original) / _LOGITS
        tokens = np.fromfile(logits, np.int32, windows.size, offset=_HEADER_BYTES)
        if not np.array_equal(tokens, windows.ravel()):
            raise CommandError(f"The tokens in {logits} are not those that the others were given.")
        printed = self._run("perplexity", "-m", quantized, *flags, logits, "--kl-divergence").stdout
        found = {key: re.search(rf"{label} *: *(\S+)", printed) for key, label in _FIGURES.items()}
        if not all(found.values()):
            raise CommandError("llama-perplexity gave no summary. It needs two windows or more.")
        return {key: float(match[1]) for key, match in found.items()}

    def _build(self) -> Row:
        """Return the vector instructions that it says it uses. Its speed depends on them."""
        log = self._space.log("llama-perplexity").read_text(encoding="utf-8")
        return {"instructions": " ".join(_INSTRUCTIONS.findall(log))}

    def _time(self, model: Path, rounds: int) -> Row:
        def median_ms(*test: object) -> float:
            flags = ["-m", model, "-t", THREADS, "-r", rounds, "-ngl", 0, "-o", "json"]
            (result,) = json.loads(self._run("bench", *flags, *test).stdout)
            return statistics.median(result["samples_ns"]) / 1e6

        return {
            "own_prompt_ms": median_ms("-p", WINDOW, "-n", 0),
            "own_token_ms": median_ms("-p", 0, "-n", STEPS, "-d", WINDOW) / STEPS,
        }

    def _run(self, program: str, *words: object) -> Run:
        return self._space.run(f"llama-{program}", [self._programs / f"llama-{program}", *words])
