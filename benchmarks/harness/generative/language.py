"""Accuracy and speed of language models, from ONNX Runtime and NumPy alone."""

import math
import random
import statistics
from functools import cache, partial
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from harness.generative.decoder import Decoder
from harness.generative.lineup import FLOAT32, Lineup
from harness.generative.workspace import Workspace, cost, size
from harness.process import say
from harness.report import Row
from harness.scoring import THREADS, Array

WINDOW = 128
STEPS = 16
"""Tokens that are decoded after a prompt of one window."""
_LOADS = 5

Texts = dict[str, Array]
"""Windows of tokens, by the name of their text."""


def read_texts(space: Workspace, model: str, count: int) -> Texts:
    """Return the first `count` windows of each test text."""
    folder = space.download(f"{Path(model).name}.tokenizer", model, "tokenizer.json")
    tokenizer, texts = Tokenizer.from_file(str(folder / "tokenizer.json")), {}
    for name, file in space.test_texts().items():
        tokens = tokenizer.encode(file.read_text(encoding="utf-8"), add_special_tokens=False).ids
        length = min(count, len(tokens) // WINDOW) * WINDOW
        texts[name] = np.array(tokens[:length], np.int64).reshape(-1, WINDOW)
    return texts


def score(lineup: Lineup, space: Workspace, texts: Texts) -> None:
    """Score every model against the one named `FLOAT32`, as `TEXT_kl` and so on."""
    lineup.update(lineup.each(size))
    lineup.update(lineup.each(cost))
    if FLOAT32 in lineup.folders:
        for name, windows in texts.items():
            lineup.update(_scores(lineup, space, name, windows))


def time_in_sessions(lineup: Lineup, texts: Texts, rounds: int) -> None:
    say(f"Timing {rounds} rounds in ONNX Runtime")
    prompt, sequel = texts["wikitext"][0], texts["wikitext"][-1, :STEPS]
    lineup.update(
        lineup.take_turns(lambda d: d.times(prompt, sequel), lineup.each(Decoder), rounds)
    )


def time_in_genai(lineup: Lineup, space: Workspace, texts: Texts, rounds: int) -> None:
    """Where its weights lie moves a model's time by some percent, so each is loaded repeatedly."""
    say(f"Timing {_LOADS} times {rounds} rounds in onnxruntime-genai")
    folders = [x for x in lineup.folders.items() if (x[1] / "genai_config.json").exists()]
    prompt, runs = texts["wikitext"][0].tolist(), []
    settings = {"prompt": prompt, "steps": STEPS, "threads": THREADS, "rounds": rounds}
    for seed in range(_LOADS):
        random.Random(seed).shuffle(folders)
        runs.append(space.call("genai", "genai.time_generation", folders=dict(folders), **settings))
    for name, _ in folders:
        rows = [run[name] for run in runs]
        failed = next((row for row in rows if "failure" in row), None)
        lineup.rows[name] |= failed or {k: statistics.median(x[k] for x in rows) for k in rows[0]}


def _scores(lineup: Lineup, space: Workspace, text: str, windows: Array) -> dict[str, Row]:
    reference = lineup.folders[FLOAT32]

    @cache
    def log_probabilities_of_reference() -> list[Array]:
        return list(map(partial(_log_probabilities, Decoder(reference)), windows))

    def measure(folder: Path) -> Row:
        say(f"Scoring {folder.name} on {windows.size} tokens of {text}")
        expected = actual = log_probabilities_of_reference()
        if folder != reference:
            actual = map(partial(_log_probabilities, Decoder(folder)), windows)
        return _figures(np.stack(list(map(_by_position, windows, expected, actual)), axis=-1))

    def figures(folder: Path) -> Row:
        name, make = f"{folder.name}.{text}", partial(measure, folder)
        row = space.remembered(name, [reference, folder], windows.tolist(), make)
        return {f"{text}_{key}": value for key, value in row.items()}

    return lineup.each(figures)


def _log_probabilities(decoder: Decoder, window: Array) -> Array:
    """Return them for each position that has a next token in the window."""
    logits = decoder.logits(window)[:-1]
    if not np.isfinite(logits).all():
        raise ValueError("The logits hold NaN or infinity.")
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def _by_position(window: Array, expected: Array, actual: Array) -> Array:
    """Return three rows: the KL divergence, whether the top tokens agree, and the loss."""
    divergence = (np.exp(expected) * (expected - actual)).sum(axis=1)
    agrees = expected.argmax(axis=1) == actual.argmax(axis=1)
    loss = -actual[np.arange(len(actual)), window[1:]]
    return np.array([divergence, agrees, loss], np.float64)


def _figures(scores: Array) -> Row:
    """Average over all positions, and over each window's second half, as llama.cpp does."""
    row = {}
    for prefix, first in {"": 0, "late_": WINDOW // 2}.items():
        divergence, agreement, loss = scores[:, first:].mean(axis=(1, 2)).tolist()
        row[f"{prefix}kl"] = divergence
        row[f"{prefix}agreement"] = 100 * agreement
        row[f"{prefix}perplexity"] = math.exp(loss)
    return row
