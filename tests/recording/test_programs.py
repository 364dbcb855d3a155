"""Real programs, in an environment with no onnxq: record, convert, and run them on the result."""

import json
import shutil
import subprocess
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soxr
from fixtures.programs import CLIPS, PROGRAMS, VOICE, draw_pages, phrases, talk

ENVIRONMENT = Path(__file__).parents[2] / ".venv-programs"
PYTHON = ENVIRONMENT / "bin/python"

pytestmark = [
    pytest.mark.hub,
    pytest.mark.skipif(not PYTHON.exists(), reason=f"needs `make {ENVIRONMENT.name}/ready`"),
]


@pytest.fixture
def run(tmp_path):
    def run(program, *arguments):
        command = [PYTHON, PROGRAMS / program, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    return run


@pytest.fixture
def shrink(onnxq_cli):
    """Record a program, convert its model, and return what the program printed."""

    def shrink(program, model, *arguments, output, flags=()):
        done = onnxq_cli("record", "-o", "feeds", PYTHON, PROGRAMS / program, model, *arguments)
        converted = onnxq_cli("convert", model, "--data", "feeds", "-o", output, "--json", *flags)
        facts = json.loads(converted.stdout)
        assert (facts["verdict"], facts["verified_on"]) == ("good", "held-out")
        assert facts["size_bytes"] < 0.4 * facts["original_size_bytes"]
        return done.stdout

    return shrink


@pytest.mark.skipif(not CLIPS.is_dir(), reason="needs Debian's pocketsphinx-testdata")
def test_silero_hears_the_same_speech(shared, tmp_path, run, shrink):
    model = shared / "data/third_party_models/silero_vad_16k_op15.onnx"
    np.save(tmp_path / "long.npy", talk(300, seed=0))
    np.save(tmp_path / "other.npy", talk(120, seed=1))
    shrink("listen.py", model, "long.npy", "recorded.npy", output="small.onnx")

    def heard(model, sound):
        run("listen.py", model, sound, "heard.npy")
        return np.load(tmp_path / "heard.npy")

    assert np.array_equal(heard(model, "long.npy"), np.load(tmp_path / "recorded.npy"))
    before, after = (heard(x, "other.npy") > 0.5 for x in (model, "small.onnx"))
    print(f"{np.mean(before == after):.2%} of {len(before)} decisions stay")
    assert 0.3 < before.mean() < 0.8
    assert np.mean(before == after) > 0.97  # What `good` asks of a classifier.


def test_rapidocr_reads_the_same_letters(shared, tmp_path, run, shrink):
    [models] = ENVIRONMENT.glob("lib/*/site-packages/rapidocr_onnxruntime/models")
    draw_pages(tmp_path / "pages", phrases(shared, "valid", 96, words=4), seed=0)
    draw_pages(tmp_path / "other", lines := phrases(shared, "test", 48, words=4), seed=1)
    printed = shrink("read.py", models, "pages", output="small")
    assert printed == run("read.py", models, "pages")
    read = (" ".join(run("read.py", x, "other").split()) for x in (models, "small"))
    before, after = (jiwer.cer(" ".join(lines), text) for text in read)
    print(f"Wrong characters: {before:.2%} before, and {after:.2%} after")
    assert after < before + 0.01 < 0.02


def test_piper_is_as_well_understood(shared, tmp_path, run, shrink):
    from huggingface_hub import hf_hub_download
    from transformers import pipeline

    voice, settings = (hf_hub_download(VOICE[0], VOICE[1] + end) for end in ("", ".json"))
    shutil.copy(settings, tmp_path / "small.onnx.json")
    (tmp_path / "lines.txt").write_text("\n".join(phrases(shared, "valid", 40)))
    (tmp_path / "other.txt").write_text("\n".join(lines := phrases(shared, "test", 16)))
    flags = "--precision", "int8_weight"  # The search of `auto` would take two minutes more.
    shrink("speak.py", voice, "lines.txt", "recorded.npz", output="small.onnx", flags=flags)
    listen = pipeline("automatic-speech-recognition", "facebook/wav2vec2-base-960h")

    def misheard(model):
        run("speak.py", model, "other.txt", "clips.npz")
        with np.load(tmp_path / "clips.npz") as clips:
            sounds = [np.pad(soxr.resample(x, 22050, 16000), 1600) for x in clips.values()]
        return jiwer.cer([*map(str.upper, lines)], [listen(x)["text"] for x in sounds])

    before, after = map(misheard, (voice, "small.onnx"))
    print(f"Misheard characters: {before:.2%} before, and {after:.2%} after")
    assert after < before + 0.03 < 0.1
