"""`onnxq record` leaves the program as it is, and the user's files too."""

import json
import os
import signal
import subprocess

import pytest
from fixtures.processes import PYTHON
from fixtures.recording import numbers_in, recorded, save_linear, write_program

from onnxq import OnnxqError
from onnxq.recording.record import record

ONE_CALL = 'ort.InferenceSession("a.onnx").run(None, {"x": row(7)})\n'
RECORD = (PYTHON, "-m", "onnxq", "record", "-o", "feeds", "--")


def test_the_program_cannot_tell(tmp_path):
    """It has a sitecustomize and a module of its own, and prints all that could differ."""
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("mark = 'own'")
    (tmp_path / "app.py").write_text(
        "import sys\n"
        "print(sorted(sys.modules), sys.path, sys.modules['sitecustomize'].mark, sys.argv)\n"
        "import random, numpy as np\n"
        "random.seed(0), np.random.seed(0)\n"
        "import onnxruntime as ort\n"
        "session = ort.InferenceSession('a.onnx')\n"
        "for _ in range(3):\n"
        "    print(session.run(None, {'x': np.random.rand(1, 64).astype('float32')}))\n"
        "print(random.random(), np.random.rand(), input(), 'onnxq' in sys.modules)\n"
        "print('[bold]to stderr', file=sys.stderr)\n"
        "sys.exit(5)\n"
    )
    save_linear(tmp_path / "a.onnx")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": "own"}, "input": "typed"}
    alone, watched = (
        subprocess.run(
            [*x, PYTHON, "app.py", "-o", "--"], capture_output=True, text=True, **options
        )
        for x in ((), RECORD)
    )
    assert (watched.returncode, watched.stdout) == (5, alone.stdout)
    assert watched.stderr == f"{alone.stderr}Recorded in feeds: 3 feeds of a.onnx.\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_program_and_ends_onnxq_once_it_has_saved(number, tmp_path):
    model = save_linear(tmp_path / "a.onnx")
    write_program(tmp_path, f"{ONE_CALL}print('ready', flush=True)\nimport time\ntime.sleep(60)")
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([*RECORD, PYTHON, "app.py"], **options) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(number)
    assert process.returncode == -number
    assert numbers_in(tmp_path / "feeds", model) == [7]
    assert {x.name for x in tmp_path.iterdir()} == {"a.onnx", "app.py", "feeds"}


def test_it_says_so_if_no_session_ran_and_keeps_an_earlier_recording(tmp_path, onnxq_cli):
    model = save_linear(tmp_path / "a.onnx")
    recorded(tmp_path, ONE_CALL)
    done = onnxq_cli("record", "-o", "feeds", PYTHON, "-c", "print('hello')")
    assert done.stdout == "hello\n"
    assert "feeds was not written. No ONNX Runtime session ran" in done.stderr
    assert numbers_in(tmp_path / "feeds", model) == [7]


def test_a_command_that_does_not_exist(tmp_path, onnxq_cli):
    done = onnxq_cli("record", "-o", "feeds", "--", "./absent.py", status=2)
    assert "Cannot run ./absent.py: No such file" in done.stderr
    assert not [*tmp_path.iterdir()]


def test_it_replaces_only_its_own_folder(tmp_path):
    model = save_linear(tmp_path / "a.onnx")
    feeds = recorded(tmp_path, ONE_CALL)
    assert numbers_in(recorded(tmp_path, ONE_CALL.replace("7", "8")), model) == [8]
    stored = b"".join(file.read_bytes() for file in feeds.iterdir())
    assert tmp_path.name.encode() not in stored
    assert json.loads((feeds / "onnxq-recording.json").read_text())["version"] == 1

    (feeds / "notes.txt").write_text("mine")
    with pytest.raises(OnnxqError, match=r"would lose notes\.txt"):
        record(["touch", str(tmp_path / "ran")], feeds)
    assert not (tmp_path / "ran").exists()
    assert record([PYTHON, str(tmp_path / "app.py")], feeds, force=True) == 0
    assert not (feeds / "notes.txt").exists()


@pytest.mark.parametrize("inside", ["app.py", "a.onnx"])
def test_force_replaces_neither_the_program_nor_its_model(inside, tmp_path):
    def place(name):
        return tmp_path / "own" if name == inside else tmp_path

    (tmp_path / "own").mkdir()
    model = save_linear(place("a.onnx") / "a.onnx")
    program = write_program(place("app.py"), ONE_CALL.replace("a.onnx", str(model)))
    with pytest.raises(OnnxqError, match="inputs are never changed"):
        record([PYTHON, str(program)], tmp_path / "own", force=True)
    assert (tmp_path / "own" / inside).exists()


def test_feeds_go_beside_a_folder_that_the_program_wrote_to(tmp_path):
    model = save_linear(tmp_path / "a.onnx")
    writing = 'import os; os.mkdir("feeds"); open("feeds/mine.txt", "w").write("kept")\n'
    feeds = recorded(tmp_path, ONE_CALL + writing)
    assert [x.name for x in feeds.iterdir()] == ["mine.txt"]
    assert numbers_in(tmp_path / "feeds.recording", model) == [7]
