"""Every way to feed a session is seen, in any thread or process."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from fixtures.models import parsed
from fixtures.processes import PYTHON
from fixtures.recording import batches_in, numbers_in, recorded, save_cell, save_linear

OLD_PYTHON = Path(__file__).parents[2] / ".venv-ort-1.23/bin/python"

EVERY_WAY = """
import threading
session, buffer = ort.InferenceSession("a.onnx"), row(0)
value = ort.OrtValue.ortvalue_from_numpy

def fill(number):
    buffer[:] = row(number)
    return buffer

session.run(None, {"x": fill(1)})
session.run(input_feed={"x": row(2).tolist()}, output_names=["y"])
session.run(None, {"x": value(fill(3))})
session.run_with_ort_values(None, input_dict_ort_values={"x": value(fill(4))})

binding = session.io_binding()
binding.bind_output("y")
binding.bind_cpu_input("x", buffer)
for number in (5, 6):
    fill(number)
    session.run_with_iobinding(binding)
binding.bind_input("x", "cpu", 0, np.float32, buffer.shape, buffer_ptr=buffer.ctypes.data)
fill(7)
session.run_with_iobinding(binding)
binding.clear_binding_inputs()
binding.bind_ortvalue_input("x", value(row(8)))
session.run_with_iobinding(iobinding=binding)
wide = np.repeat(row(9), 2, 1)
binding.bind_cpu_input("x", wide[:, ::2])
wide[:] = 0
session.run_with_iobinding(binding)

options, done = ort.SessionOptions(), threading.Event()
options.intra_op_num_threads = 2
other = ort.InferenceSession(open("a.onnx", "rb").read(), options)
other.run_async(None, {"x": fill(10)}, lambda outputs, event, error: event.set(), done)
assert done.wait(30)

class Own(ort.InferenceSession):
    def __init__(self):
        super().__init__(path_or_bytes=os.path.abspath("a.onnx"))

Own().run(None, {"x": fill(11)})
try:
    session.run(None, {"x": row(12)[:, :5]})
except Exception:
    pass
"""


@pytest.mark.parametrize("python", [PYTHON, pytest.param(OLD_PYTHON, marks=pytest.mark.sweep)])
def test_each_call_is_kept_as_it_was_fed_unless_it_failed(python, tmp_path):
    if not Path(python).exists():
        pytest.skip("needs `make .venv-ort-1.23/ready`")
    model = save_linear(tmp_path / "a.onnx")
    assert numbers_in(recorded(tmp_path, EVERY_WAY, python=python), model) == [*range(1, 12)]


def test_threads_and_child_processes(tmp_path):
    program = """
    import multiprocessing, subprocess
    from concurrent.futures import ThreadPoolExecutor

    def feed(number):
        session.run(None, {"x": row(number)})

    session = ort.InferenceSession("a.onnx")
    if sys.argv[1:] == ["child"]:
        feed(103)
    elif __name__ == "__main__":
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(feed, range(100)))
        for number, way in enumerate(["fork", "spawn"], 101):
            child = multiprocessing.get_context(way).Process(target=feed, args=[number])
            child.start()
            child.join()
        subprocess.run([sys.executable, __file__, "child"], check=True)
        feed(100)
    """
    model = save_linear(tmp_path / "a.onnx")
    assert sorted(numbers_in(recorded(tmp_path, program), model)) == [*range(104)]


def test_text_sequences_scalars_and_optional_inputs(tmp_path):
    text = """g (string[N] words, seq(float[M]) parts, int64 count, float[2] scale)
        => (string[N] same, float[K] joined, int64 less, float[2] negated) {
        same = Identity(words)
        joined = ConcatFromSequence<axis=0>(parts)
        less = Neg(count)
        negated = Neg(scale)
    }"""
    onnx.save(parsed(text, scale=np.ones(2, np.float32)), tmp_path / "a.onnx")
    program = """
    feed = {"words": np.array(["na\\u00efve", "a\\nb"]), "count": np.array(3)}
    feed["parts"] = [np.ones(2, "float32"), np.zeros(0, "float32"), np.full(1, 5, "float32")]
    session = ort.InferenceSession("a.onnx")
    session.run(None, feed)
    session.run(None, dict(feed, scale=np.zeros(2, "float32")))
    """
    first, second = batches_in(recorded(tmp_path, program), tmp_path / "a.onnx")
    assert first.feed["words"].tolist() == ["naïve", "a\nb"]
    assert [part.tolist() for part in first.feed["parts"]] == [[1, 1], [], [5]]
    assert first.feed["count"].shape == ()
    assert "scale" not in first.feed
    assert second.feed["scale"].tolist() == [0, 0]


def test_mixed_streams_are_sorted_out_and_a_state_may_be_bound_in_place(tmp_path):
    program = """
    session = ort.InferenceSession("cell.onnx")
    totals = [np.zeros((1, 32), "float32") for _ in range(3)]
    for step in range(5):
        for stream in (0, 1):
            feed = {"x": row(100 * stream + step), "total": totals[stream]}
            totals[stream] = session.run(["sum"], feed)[0]
    binding, state = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(totals[2])
    binding.bind_ortvalue_input("total", state)
    binding.bind_ortvalue_output("sum", state)
    for step in range(5):
        binding.bind_cpu_input("x", row(200 + step))
        session.run_with_iobinding(binding)
    """
    model = save_cell(tmp_path / "cell.onnx")
    recording = recorded(tmp_path, program)
    assert numbers_in(recording, model) == [100 * x + step for x in range(3) for step in range(5)]
    batches = batches_in(recording, model)
    assert [batch.carries for batch in batches] == 3 * [{}, *4 * [{"total": "sum"}]]
    assert not batches[10].feed["total"].any()


@pytest.mark.parametrize(("end", "status"), [("os._exit(3)", 3), ("os.kill(os.getpid(), 9)", -9)])
def test_a_recording_survives_a_crash(end, status, tmp_path):
    program = f"""
    session = ort.InferenceSession("a.onnx")
    for number in range(20):
        session.run(None, {{"x": row(number)}})
    {end}
    """
    model = save_linear(tmp_path / "a.onnx")
    assert numbers_in(recorded(tmp_path, program, status=status), model) == [*range(20)]


def test_a_fault_in_recording_does_not_reach_the_program(tmp_path, caplog, capfd):
    program = """
    import resource
    session = ort.InferenceSession("a.onnx")
    session.run(None, {"x": row(0)})
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    for number in range(1, 5):
        assert session.run(None, {"x": row(number).repeat(10, 0)})[0].shape == (10, 32)
    """
    model = save_linear(tmp_path / "a.onnx")
    assert numbers_in(recorded(tmp_path, program), model) == [0]
    assert "Some feeds of a.onnx were not recorded" in caplog.text
    assert capfd.readouterr() == ("", "")
