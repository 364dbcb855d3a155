"""Jobs whose files, or whose jobs file, lie in a store."""

import json
from http.server import SimpleHTTPRequestHandler

import pytest
from fixtures.models import linear, random_weight, save_split

import onnxq
from onnxq.batching.job import Job
from onnxq.batching.steps import files_written


def statuses(file, **options):
    return {job.output: job.status for job in onnxq.batch(file, **options).jobs}


def test_a_batch_that_lies_wholly_in_a_bucket(project, s3, monkeypatch):
    monkeypatch.chdir(project.folder)
    for name in ("a.onnx", "b.onnx", "calib.npz"):
        s3.put(f"in/{name}", project.folder / name)
    project.write({"model": "in/*.onnx", "precision": "int8", "data": "in/calib.npz"})
    file = s3.put("jobs.toml", project.file)
    first, second = s3.url("in/a.int8.onnx"), s3.url("in/b.int8.onnx")
    assert statuses(file, csv=s3.url("results.csv")) == {first: "done", second: "done"}
    onnxq.convert("a.onnx", precision="int8", data="calib.npz").save("local.onnx")
    assert s3.read("in/a.int8.onnx") == (project.folder / "local.onnx").read_bytes()
    assert second.encode() in s3.read("results.csv")

    assert statuses(file) == {first: "cached", second: "cached"}
    s3.put("in/b.onnx", project.folder / "a.onnx")
    assert statuses(file, dry_run=True) == {first: "cached", second: "pending"}
    # Without its records, a batch still tells the converted models by their mark.
    assert statuses(file, dry_run=True, work_dir="other").keys() == {first, second}


def test_a_signature_reaches_no_file_and_may_be_renewed(project, http, onnxq_cli):
    model = http.put("m.onnx", project.folder / "a.onnx").replace("://", "://me:secret-1@")
    job = {"precision": "fp16", "save_plan": "{model}.json"}
    project.write(
        *({"model": f"{name}?sig=secret-2", **job} for name in (model, http.url("no.onnx")))
    )
    flags = ["--json", "--csv", "results.csv", "--log-file", "run.log"]
    done = onnxq_cli("batch", "jobs.toml", *flags, status=1)
    assert [job["status"] for job in json.loads(done.stdout)["jobs"]] == ["done", "failed"]
    written = [f for f in project.folder.rglob("*") if f.is_file() and f != project.file]
    assert [file for file in written if b"secret-" in file.read_bytes()] == []
    assert "secret-" not in done.stdout + done.stderr

    project.write({"model": f"{model}?sig=renewed", **job})
    assert project.statuses() == {"m.fp16.onnx": "cached"}
    http.put("m.onnx", project.folder / "b.onnx")
    assert project.statuses(dry_run=True) == {"m.fp16.onnx": "pending"}


def test_urls_that_differ_in_their_query_and_files_behind_a_login(project, http):
    def by_query(handler):
        if not handler.headers["Authorization"]:
            return handler.send_error(401)
        handler.path = "/" + handler.path.rpartition("=")[2].lstrip("/")
        return SimpleHTTPRequestHandler.send_head(handler)

    save_split(linear(random_weight()), http.folder / "split.onnx")
    http.put("calib.npz", project.folder / "calib.npz")
    http.answers |= {"get": by_query, "weights.bin": by_query}
    get = http.url("get?id=").replace("://", "://me:pw@")
    job = {"model": f"{get}split.onnx", "data": f"{get}calib.npz", "output": "out.onnx"}
    project.write(job, precision="fp16")
    assert [project.statuses()["out.onnx"] for _ in range(2)] == ["done", "cached"]
    http.put("split.onnx", project.folder / "b.onnx")
    assert project.statuses(dry_run=True) == {"out.onnx": "pending"}


def test_a_glob_from_a_url_matches_no_program(project, http):
    (project.folder / "net.pt2").touch()
    project.write({"source": f"{project.folder}/net.pt*", "precision": "fp16"})
    assert project.listed() == ["net.fp16.onnx"]
    with pytest.raises(onnxq.OnnxqError, match=r"matches no \.onnx file"):
        onnxq.batch(http.put("jobs.toml", project.file), dry_run=True)


def test_a_jobs_file_on_the_web_reads_from_there_and_writes_here(project, http):
    project.write({"model": "a.onnx", "precision": "fp16", "output": "out/{model}.onnx"})
    [job] = onnxq.batch(http.put("v1/jobs.toml", project.file), dry_run=True).jobs
    assert (job.model, job.output) == (http.url("v1/a.onnx"), "out/a.onnx")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"pass": "wait.py"}, "names code to run"),
        ({"Custom-Ops": ["ops.so"]}, "names code to run"),
        ({"model": ["a.onnx", " PY:os:abort"]}, "names code to run"),
        ({"model": "", "source": "net.PT2"}, "names code to run"),
        ({"html": "~/.profile"}, "may only name an .html file"),
    ],
)
def test_a_jobs_file_from_a_url_may_not_name_code(project, http, setting, message):
    for file in (
        project.write({"model": "a.onnx", "precision": "fp16"} | setting).read_text(),
        project.write({"precision": "fp16"}, **{"model": "a.onnx"} | setting).read_text(),
    ):
        with pytest.raises(onnxq.OnnxqError, match=message):
            onnxq.batch(http.put("jobs.toml", file), dry_run=True)


def test_an_output_is_recorded_without_the_right_to_list(s3):
    s3.log_in("uploader")
    [step] = Job("job", {"model": "a.onnx", "output": s3.url("out.onnx")}).steps(".")
    assert [*files_written(step)] == [s3.url("out.onnx")]
