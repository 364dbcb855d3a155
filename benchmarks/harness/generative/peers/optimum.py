"""Transcribe clips with Optimum."""

import wave
from functools import partial

import numpy as np
import onnxruntime as ort
import torch
from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
from transformers import AutoProcessor

from harness.generative.clock import milliseconds
from harness.generative.lineup import Lineup
from harness.report import Row

# Ends a model that repeats itself. The longest clip takes under 30.
_MOST_TOKENS = 64
_FULL_SCALE = 2**15


def transcribe(
    folders: dict[str, str], clips: list[str], threads: int, rounds: int
) -> dict[str, Row]:
    """Return each folder's transcripts, and the sum over the clips of its median time."""
    # torch only picks tokens, and its idle threads would spin on the cores that are timed.
    torch.set_num_threads(1)
    lineup = Lineup(folders)
    models = lineup.each(partial(_Transcriber, clips=clips, threads=threads))
    times = [
        lineup.take_turns(partial(_Transcriber.turn, clip=clip), models, rounds, warm_up=not i)
        for i, clip in enumerate(clips)
    ]
    for name in times[-1]:
        lineup.rows[name] = {
            "transcripts": list(models[name].transcripts.values()),
            "transcribe_ms": sum(clip[name]["ms"] for clip in times),
        }
    return lineup.rows


class _Transcriber:
    def __init__(self, folder: str, clips: list[str], threads: int) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        self._model = ORTModelForSpeechSeq2Seq.from_pretrained(folder, session_options=options)
        self._processor = AutoProcessor.from_pretrained(folder)
        self._features = {clip: self._features_of(clip) for clip in clips}
        self.transcripts: dict[str, str] = {}

    def turn(self, clip: str) -> dict[str, float]:
        return {"ms": milliseconds(partial(self._transcribe, clip))}

    def _transcribe(self, clip: str) -> None:
        (tokens,) = self._model.generate(
            self._features[clip], language="en", task="transcribe", max_new_tokens=_MOST_TOKENS
        )
        self.transcripts[clip] = self._processor.decode(tokens, skip_special_tokens=True).strip()

    def _features_of(self, clip: str) -> torch.Tensor:
        with wave.open(clip) as file:
            sound = np.frombuffer(file.readframes(file.getnframes()), "<i2") / _FULL_SCALE
            rate = file.getframerate()
        return self._processor(sound, sampling_rate=rate, return_tensors="pt").input_features
