"""The README and the docs: their commands run as a reader would type them, and their links hold."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fixtures.digits import DIGITS, pixels
from PIL import Image
from sklearn.datasets import load_digits

import onnxq
from onnxq.cli.main import cli as group

ROOT = Path(__file__).parents[2]
MANUAL = ["README.md", *(x.relative_to(ROOT).as_posix() for x in sorted(ROOT.glob("docs/**/*.md")))]
PAGES = [*MANUAL, "CHANGELOG.md", "benchmarks/README.md", "models/README.md"]
VERDICT, ROW = r"Verdict +(\w+):", r"(?m)^  (\w+)  "
PROMISED = {
    "README.md": "small.onnx",
    "docs/tutorial.md": "digits.onnx digits.int8.onnx digits.fp8.onnx better.onnx report.html",
}
APP = """
import glob, numpy, onnxruntime, PIL.Image
session = onnxruntime.InferenceSession("origin.onnx")
for name in sorted(glob.glob("images/*"))[::5]:
    pixels = numpy.asarray(PIL.Image.open(name).convert("RGB")).transpose(2, 0, 1)
    session.run(None, {"input": pixels[None]})
"""


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.DOTALL)


def commands(page):
    """Return the arguments of each `onnxq` command in the page's shell blocks."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    typed = (shlex.split(line, comments=True) for line in lines)
    return [words[words.index("onnxq") + 1 :] for words in typed if "onnxq" in words]


def prose_of(page):
    return re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def own_files(tmp_path):
    """The demo's model and data, under the names that the manual gives to the reader's own."""
    shutil.copy(DIGITS, tmp_path / "origin.onnx")
    (tmp_path / "images").mkdir()
    for number, image in enumerate(pixels()[:176]):
        Image.fromarray(image[0]).save(tmp_path / f"images/{number}.png")
    np.savez(tmp_path / "calib.npz", input=pixels()[:176])
    np.savez(tmp_path / "test.npz", input=pixels()[200:], label=load_digits().target[200:400])


@pytest.mark.parametrize("page", PROMISED)
def test_a_transcript_can_be_followed_in_a_bare_checkout(page, tmp_path, warm_python):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    programs = {"python": [sys.executable], "onnxq": [warm_python, "-m", "onnxq"]}
    folder, transcript = tmp_path, "".join(blocks(page, "console"))
    for step in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
        line, _, shown = step.partition("\n")
        program, *arguments = shlex.split(line)
        if program == "cd":
            folder /= arguments[0]
            continue
        command = [*programs[program], *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert re.findall(VERDICT, done.stdout) == re.findall(VERDICT, shown)
        assert set(re.findall(ROW, shown)) <= set(re.findall(ROW, done.stdout))
    written = {file.name for file in (tmp_path / "out/demo").iterdir()}
    assert written == {"calib.pickle", "test.npz", *PROMISED[page].split()}


@pytest.mark.parametrize("page", ["precision", "targets", "accuracy", "speed", "models"])
def test_the_commands_of_a_decision_run(page, own_files, onnxq_cli):
    typed = [words for words in commands(f"docs/{page}.md") if words[0] != "finetune"]
    assert typed
    for words in typed:
        done = onnxq_cli(*(word.replace("1,3,224,224", "1,1,8,8") for word in words))
        assert set(re.findall(VERDICT, done.stdout)) <= {"good", "unknown"}


@pytest.mark.hub
def test_the_readmes_commands(shared, tmp_path, onnxq_cli):
    (tmp_path / "images").symlink_to(shared / "data/imagenet/train")
    rows = (shared / "data/text/sst2_train.tsv").read_text("utf-8").splitlines()[1:301]
    (tmp_path / "sentences.txt").write_text("\n".join(max(x.split("\t"), key=len) for x in rows))
    (tmp_path / "app.py").write_text(APP)
    typed = ([sys.executable if x == "python" else x for x in y] for y in commands("README.md"))
    printed = "".join(onnxq_cli(*words).stdout for words in typed)
    assert re.findall(VERDICT, printed) == ["good"] * 4


@pytest.mark.hub
def test_the_manuals_detector(shared, tmp_path, onnxq_cli):
    for name in ("coco", "third_party_models/yolox_nano.onnx"):
        (tmp_path / Path(name).name).symlink_to(shared / "data" / name)
    _, converted, evaluated = (onnxq_cli(*words).stdout for words in commands("docs/data.md")[1:])
    assert re.findall(VERDICT, converted) == ["good"]
    assert re.search(r"mAP.*u8\.int8\.onnx +good", evaluated, re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_examples_run(page, own_files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks(page, "python")), {})
    assert (tmp_path / "small.onnx").stat().st_size < DIGITS.stat().st_size / 2


def test_every_command_in_the_manual_is_one_that_onnxq_takes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    typed = [words for page in MANUAL for words in commands(page)]
    for name, *arguments in typed:
        group.commands[name].make_context(name, arguments)
    assert {name for name, *_ in typed} == set(group.commands)


def test_every_flag_is_in_the_manual():
    options = [p for command in group.commands.values() for p in command.params]
    flags = {(p.secondary_opts or p.opts)[-1] for p in options if p.param_type_name == "option"}
    assert flags - set(re.findall(r"--[\w-]+", "".join(map(text_of, MANUAL)))) == set()


def test_every_key_of_converts_json_is_in_the_manual():
    keys = onnxq.convert(DIGITS, precision="fp16").to_dict().keys()
    assert keys - set(re.findall(r"`(\w+)`", "".join(map(text_of, MANUAL)))) == set()


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_and_anchor_resolves(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link
