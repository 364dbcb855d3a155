"""Published models that read speech or speak it. espeak-ng must be on PATH."""

import json
import pickle
import re
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import soundfile
import soxr
from huggingface_hub import hf_hub_download

from harness.generative.clips import RECORDINGS, recorded
from harness.verdicts.case import Answers, Case, Maker, exported, sentences_in
from harness.verdicts.trained import files_of
from onnxq.tasks.speech_to_text import word_errors

WAV2VEC2 = "facebook/wav2vec2-base-960h"
_RATE, _VOICE_RATE = 16_000, 22_050
_SPOKEN_WORDS = 10


def voice(name: str, sentences: int = 24) -> Maker:
    """Its metric is the share of the words that wav2vec2 understands."""

    def make(path: Path, data: Path) -> Case:
        texts = _texts(data, "valid", sentences), _texts(data, "test", 24)
        model, settings = _piper(name)
        if not path.exists():
            for part, file in zip(texts, files_of(path), strict=True):
                file.write_bytes(pickle.dumps([_phonemes(text, settings) for text in part]))
            path.write_bytes(model.read_bytes())
        listener = exported(path.with_stem("wav2vec2"), f"hf:{WAV2VEC2}")

        def understood(answers: Answers) -> float:
            heard = (_heard(listener, found["output"].ravel()) for _, found in answers)
            errors, words = np.sum([*map(word_errors, texts[1], heard)], axis=0)
            return 100 * max(1 - errors / words, 0)

        return Case(path, *files_of(path), 24, (0.02, 0.1, 0.3, 0.8), {}, understood, 16, False)

    return make


def recognizer(name: str, levels: tuple[float, ...], *, has_cache: bool) -> Maker:
    """It hears ten recorded clips, and a voice in noise that grows until it garbles some."""

    def make(path: Path, data: Path) -> Case:
        tables = [_clips(path.with_name(f"clips-{x}"), data, x) for x in ("valid", "test")]
        path = exported(path.with_suffix("") if has_cache else path, f"hf:{name}", cache=has_cache)
        return Case(path, *tables, 42, levels, calibration_samples=8, is_peer_static=False)

    return make


def _texts(data: Path, part: str, count: int) -> list[str]:
    starts = (
        " ".join(x[:_SPOKEN_WORDS]) for x in sentences_in(data / f"text/wikitext2_{part}.txt")
    )
    return [text for text in starts if re.fullmatch("[A-Z][a-z ]+", text)][:count]


def _piper(name: str) -> tuple[Path, dict[str, Any]]:
    file = f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
    model, settings = (
        Path(hf_hub_download("rhasspy/piper-voices", file + x)) for x in ("", ".json")
    )
    return model, json.loads(settings.read_text("utf-8"))


def _phonemes(text: str, settings: dict[str, Any]) -> dict[str, Any]:
    command = ["espeak-ng", "-q", "--ipa", "-v", settings["espeak"]["voice"], text]
    sounds = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    ids = settings["phoneme_id_map"]
    row = [x for sound in f"^{sounds}." if sound in ids for x in ids[sound] + ids["_"]] + ids["$"]
    scales = [settings["inference"][key] for key in ("noise_scale", "length_scale", "noise_w")]
    return {
        "input": np.array([row]),
        "input_lengths": np.array([len(row)]),
        "scales": np.float32(scales),
    }


def _clips(folder: Path, data: Path, part: str) -> Path:
    if not (table := folder / "clips.csv").exists():
        folder.mkdir(exist_ok=True)
        (model, settings), rng = _piper("ljspeech"), np.random.default_rng(0)
        session, clips = ort.InferenceSession(model), {}
        for number, text in enumerate(_texts(data, part, 32)):
            sound = soxr.resample(
                session.run(None, _phonemes(text, settings))[0].ravel(), _VOICE_RATE, _RATE
            )
            sound += rng.normal(0, sound.std() * [0.01, 0.05, 0.15, 0.6][number % 4], sound.shape)
            soundfile.write(file := folder / f"{number}.wav", sound, _RATE)
            clips[file] = text
        clips = (recorded(RECORDINGS) if part == "test" else {}) | clips
        table.write_text("file,text\n" + "".join(f"{x},{text}\n" for x, text in clips.items()))
    return table


@cache
def _listener(model: Path) -> tuple[ort.InferenceSession, Any]:
    from transformers import AutoTokenizer

    return ort.InferenceSession(model), AutoTokenizer.from_pretrained(WAV2VEC2)


def _heard(model: Path, sound: Any) -> str:
    session, tokenizer = _listener(model)
    sound = soxr.resample(np.nan_to_num(sound[: 10 * _VOICE_RATE]), _VOICE_RATE, _RATE)
    sound = np.pad((sound - sound.mean()) / (sound.std() + 1e-7), _RATE // 10)
    return tokenizer.decode(session.run(None, {"input_values": sound[None]})[0][0].argmax(1))
