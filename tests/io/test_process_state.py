"""A call of the library leaves its caller's process as it was."""

import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fixtures.models import linear, random_weight
from threadpoolctl import ThreadpoolController

import onnxq
from onnxq.io.process_state import diverted
from onnxq.io.user_code import Imports
from onnxq.runtime import cores

PASS = """
import settings
from parts import title
print("loading")
def transform(graph):
    import settings as again, late
    print("editing")
    assert again is settings
    graph.name = settings.NAME + title.NAME + late.NAME
"""


def test_each_pass_gets_the_modules_beside_it_and_the_caller_none(tmp_path, capfd):
    path = list(sys.path)
    for name in "ab":
        (tmp_path / name / "parts").mkdir(parents=True)
        for module in ("settings", "parts/title", "late"):
            (tmp_path / name / f"{module}.py").write_text(f"NAME = {name!r}")
        (file := tmp_path / name / "edit.py").write_text(PASS)
        result = onnxq.convert(linear(random_weight()), precision="fp32", passes=file)
        assert result.model.graph.name == name * 3
        assert not sys.modules.keys() & {"settings", "parts", "parts.title", "late"}
    assert sys.path == path
    assert capfd.readouterr() == ("", "loading\nediting\n" * 2)


def test_a_library_installed_below_the_folder_stays_imported(tmp_path, monkeypatch):
    (tmp_path / "venv").mkdir()
    (tmp_path / "venv/some_library.py").touch()
    monkeypatch.syspath_prepend(tmp_path / "venv")
    with Imports(tmp_path).active():
        library = __import__("some_library")
    assert sys.modules.pop("some_library") is library


def test_calls_that_overlap_divert_only_their_own_prints(capsys):
    stdout, inside, texts = sys.stdout, threading.Barrier(2), [io.StringIO(), io.StringIO()]
    first_has_left = threading.Event()

    def second():
        with diverted("stdout", texts[1]):
            inside.wait()
            first_has_left.wait()
            print("second")

    with ThreadPoolExecutor(1) as pool:
        with diverted("stdout", texts[0]):
            done = pool.submit(second)
            inside.wait()
            print("first")
        print("the caller's")
        first_has_left.set()
        done.result()
    assert sys.stdout is stdout and capsys.readouterr().out == "the caller's\n"
    assert [text.getvalue() for text in texts] == ["first\n", "second\n"]


def test_calls_that_overlap_leave_blas_its_threads():
    blas = ThreadpoolController().select(user_api="blas")
    if not blas:
        pytest.skip("needs a BLAS that threadpoolctl knows")
    has_entered, first_has_left = threading.Event(), threading.Event()

    def threads():
        return {library["num_threads"] for library in blas.info()}

    def second():
        with cores.workers():
            has_entered.set()
            first_has_left.wait()
            return threads()

    limiter = blas.limit(limits=2)  # Within a `with`, no other thread could set a limit.
    with ThreadPoolExecutor(1) as pool:
        with cores.workers():
            during = pool.submit(second)
            has_entered.wait(0.2)
        first_has_left.set()
        seen = during.result(), threads()
    with limiter:
        assert seen == ({1}, {2})
