"""llama.cpp's Q4_K_M of a model, measured by llama.cpp's own programs."""

import json
import re
import shutil
import statistics
from pathlib import Path

import numpy as np

from harness.generative.language import STEPS, WINDOW
from harness.generative.workspace import Workspace, size
from harness.process import CommandError, Run, say
from harness.report import Row
from harness.scoring import THREADS, Array

_FILE, _LOGITS = "model.gguf", "logits.bin"
# A file of logits starts with a magic word and three sizes. The tokens follow.
_HEADER_BYTES = 8 + 3 * 4
_INSTRUCTIONS = re.compile(r"\b((?:SSE|AVX|AMX|NEON|DOTPROD|SVE)\w*) = 1")
_FIGURES = {
    "late_kl": r"Mean +KLD",
    "late_agreement": r"Same top p",
    "late_perplexity": r"Mean PPL\(Q\)",
}


class LlamaCpp:
    def __init__(self, space: Workspace, programs: Path | None) -> None:
        """Find the programs in the folder `programs`, or else on PATH."""
        if not (quantize := shutil.which("llama-quantize", path=programs)):
            where = f"in {programs}" if programs else "on PATH"
            raise CommandError(f"Skipped: llama-quantize is not {where}. See --llama-cpp.")
        self._space, self._programs = space, Path(quantize).parent

    def measure(self, checkpoint: Path, pre_tokenizer: str, windows: Array, rounds: int) -> Row:
        def write(folder: Path) -> None:
            paths = {"checkpoint": checkpoint, "output": folder / _FILE}
            self._space.call("gguf", "gguf.write", pre_tokenizer=pre_tokenizer, **paths)

        def quantize(folder: Path) -> None:
            folder.mkdir()
            self._run("quantize", original / _FILE, folder / _FILE, "Q4_K_M")

        original = self._space.kept(f"{checkpoint.name}.gguf-f32", write)
        quantized = self._space.kept(f"{checkpoint.name}.gguf-q4_k_m", quantize, original)
        say("Scoring and timing llama.cpp")
        scores = self._score(original, quantized / _FILE, windows)
        return size(quantized) | scores | self._build() | self._time(quantized / _FILE, rounds)

    def _score(self, original: Path, quantized: Path, windows: Array) -> Row:
        flags = ["-t", THREADS, "-c", WINDOW, "--kl-divergence-base"]

        def write_logits(folder: Path) -> None:
            folder.mkdir()
            text = ["-f", self._space.test_text, "--chunks", len(windows)]
            self._run("perplexity", "-m", original / _FILE, *flags, folder / _LOGITS, *text)

        name = f"{original.name}.logits-{len(windows)}"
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
