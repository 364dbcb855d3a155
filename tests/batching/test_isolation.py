"""Jobs that fail, die or hang, and batches that are killed."""

import json
import signal
from pathlib import Path

import pytest
from fixtures.batch import Project, contents, has_ended, wait_until

import onnxq
from onnxq.runtime import cores

BAD_PASSES = {
    "killed": "import os\ndef transform(graph): os.kill(os.getpid(), 9)",
    "exits": "import os\ndef transform(graph): print('last words'); os._exit(0)",
    "vandal": "import onnx\ndef transform(graph): onnx.load_model_from_string = None; 1 / 0",
}


def test_bad_jobs_harm_no_other(project):
    for name, code in BAD_PASSES.items():
        (project.folder / f"{name}.py").write_text(code)
    (project.folder / "broken.onnx").write_bytes(b"not a model")
    project.write(
        *({"pass": f"{name}.py"} for name in BAD_PASSES),
        {"model": "broken.onnx"},
        {"model": "b.onnx"},
        model="a.onnx",
        precision="fp16",
    )
    killed, exits, vandal, broken, good = onnxq.batch(project.file, jobs=2).jobs
    assert "killed by signal 9" in killed.error and killed.error in Path(killed.log).read_text()
    assert "ended with status 0" in exits.error and "last words" in Path(exits.log).read_text()
    assert "ZeroDivisionError" in vandal.error
    assert "broken.onnx is not an ONNX model" in broken.error
    assert (good.status, good.error) == ("done", None)
    assert [file.name for file in project.folder.glob("*.fp16*")] == ["b.fp16.onnx"]
    assert project.statuses(dry_run=True)["broken.fp16.onnx"] == "pending"


def test_a_death_is_seen_while_a_fork_of_the_job_lives(project):
    (project.folder / "fork.py").write_text(
        "import os, time\ndef transform(graph): os._exit(3) if os.fork() else time.sleep(600)"
    )
    project.write({"model": "a.onnx", "precision": "fp16", "pass": "fork.py"})
    assert "ended with status 3" in onnxq.batch(project.file, timeout=120).jobs[0].error


def test_what_python_prints_as_it_starts_is_no_answer(project, tmp_path_factory, monkeypatch):
    (site := tmp_path_factory.mktemp("site") / "sitecustomize.py").write_text("print(end='hello')")
    monkeypatch.syspath_prepend(site.parent)
    project.write({"model": "a.onnx", "precision": "fp16"})
    assert project.statuses(timeout=1e300) == {"a.fp16.onnx": "done"}


def test_a_job_past_its_time_is_killed_and_the_next_one_runs(project):
    project.hold()
    slow = {"model": "a.onnx", "pass": "wait.py", "timeout": 1.5}
    project.write(slow, {"model": "b.onnx"}, precision="fp16")
    late, good = onnxq.batch(project.file).jobs
    assert late.status == "failed" and "Timed out after 1.5 s" in late.error
    assert good.status == "done"
    assert "after 0.01 s" in onnxq.batch(project.file, timeout=0.01).jobs[0].error


@pytest.mark.usefixtures("warm_start")
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_batch_ends_its_jobs_and_a_rerun_equals_an_unbroken_run(tmp_path_factory, how):
    broken, unbroken = (Project(tmp_path_factory.mktemp("project")) for _ in range(2))
    for project in (broken, unbroken):
        project.write(
            {"loss": "mse"},
            {"loss": "mae", "pass": "wait.py"},
            {"loss": "kld"},
            model="a.onnx",
            precision="fp8",
            data="calib.npz",
            output="out/{loss}.onnx",
        )
    broken.hold()
    batch = broken.start()
    job = broken.held_process()
    batch.send_signal(how)
    assert "Traceback" not in batch.communicate()[1]
    wait_until(lambda: has_ended(job))

    broken.release()
    assert list(broken.statuses().values()) == ["cached", "done", "done"]
    unbroken.statuses()
    assert contents(broken.folder / "out") == contents(unbroken.folder / "out")
    assert not (broken.folder / "jobs.work/.onnxq-statistics").exists()


def test_a_file_that_a_killed_job_was_writing_is_removed_and_no_other(project):
    (project.folder / "die.py").write_text(
        "import os, onnxq.io.atomic\n"
        "def transform(graph): onnxq.io.atomic.publish = lambda *_: os.kill(os.getpid(), 9)"
    )
    (project.folder / "out").mkdir()
    (project.folder / "out/.onnxq-0123456789abcdef.part").write_text("another command's")
    project.write(
        {"model": "a.onnx", "precision": "fp16", "pass": "die.py", "output": "out/a.onnx"}
    )
    assert project.statuses() == {"out/a.onnx": "failed"}
    assert list(contents(project.folder / "out")) == [".onnxq-0123456789abcdef.part"]


def test_jobs_run_at_once_and_share_out_the_threads(project):
    (project.folder / "meet.py").write_text(
        "import glob, os, time, onnxq.runtime.session as s\n"
        "def transform(graph):\n"
        "    threads = s.Runtime()._options().intra_op_num_threads\n"
        "    open(f'{os.getpid()}.here', 'w').write(str(threads))\n"
        "    while len(glob.glob('*.here')) < 2: time.sleep(0.02)"
    )
    project.write({"model": "*.onnx", "precision": "fp16", "pass": "meet.py"})
    report = json.loads(project.start("--jobs", "2", "--timeout", "120").communicate()[0])
    assert [job["status"] for job in report["jobs"]] == ["done", "done"]
    threads = [int(file.read_text()) for file in project.folder.glob("*.here")]
    assert threads == [max(cores.available() // 2, 1)] * 2
