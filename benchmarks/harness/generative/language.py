"""Accuracy and speed of language models, from ONNX Runtime and NumPy alone."""

import math
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from harness.generative.decoder import Decoder
from harness.generative.lineup import FLOAT32, Lineup
from harness.generative.workspace import Workspace, size
from harness.process import say
from harness.report import Row
from harness.scoring import THREADS, Array

WINDOW = 128
STEPS = 16
"""Tokens that are decoded after a prompt of one window."""


def read_windows(space: Workspace, model: str, count: int) -> Array:
    """Return the first `count` windows of the test text, which nothing calibrates on."""
    folder = space.download(f"{Path(model).name}.tokenizer", model, "tokenizer.json")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    text = space.test_text.read_text(encoding="utf-8")
    tokens = tokenizer.encode(text, add_special_tokens=False).ids
    count = min(count, len(tokens) // WINDOW)
    return np.array(tokens[: count * WINDOW], np.int64).reshape(count, WINDOW)


def measure(lineup: Lineup, windows: Array, rounds: int = 0) -> None:
    """Score every model against the one named `FLOAT32`, then time `rounds` rounds."""
    lineup.update(lineup.each(size))
    decoders = lineup.each(Decoder)
    if FLOAT32 not in decoders:
        return
    say(f"Scoring on {windows.size} tokens")
    expected = [_log_probabilities(decoders[FLOAT32], window) for window in windows]

    def score(decoder: Decoder) -> Row:
        is_reference = decoder is decoders[FLOAT32]
        actual = expected if is_reference else (_log_probabilities(decoder, w) for w in windows)
        return _figures(np.stack(list(map(_by_position, windows, expected, actual)), axis=-1))

    lineup.update(lineup.each(score, decoders))
    if rounds:
        say(f"Timing {rounds} rounds in ONNX Runtime")
        prompt, sequel = windows[0], windows[-1, :STEPS]
        lineup.update(lineup.take_turns(lambda d: d.times(prompt, sequel), decoders, rounds))


def time_in_genai(lineup: Lineup, space: Workspace, prompt: Array, rounds: int) -> None:
    """Time the folders that are made for onnxruntime-genai in that runtime."""
    say(f"Timing {rounds} rounds in onnxruntime-genai")
    folders = {n: f for n, f in lineup.folders.items() if (f / "genai_config.json").exists()}
    settings = {"prompt": prompt.tolist(), "steps": STEPS, "threads": THREADS, "rounds": rounds}
    lineup.update(space.call("genai", "genai.time_generation", folders=folders, **settings))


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
