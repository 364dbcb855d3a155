"""A job is done again when a label file or a tokenizer that it read has changed."""

import onnx
from fixtures.models import colour_classifier, parsed, save_colour

from onnxq.batching.inputs import files_read
from onnxq.batching.job import Job


def read_by(**settings):
    steps = Job("job", {"output": "out.onnx"} | settings).steps(".")
    return [{str(file.absolute()) for file in files_read(step)} for step in steps]


def test_label_files_count_where_they_are_scored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("m.onnx", "out.onnx"):
        onnx.save(colour_classifier(), name)
    save_colour(tmp_path / "images/a.png", 0)
    save_colour(tmp_path / "masks/a.png", 0)
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.txt").touch()
    job = {"model": "m.onnx", "data": "images", "eval_data": "images"}
    converted, evaluated = read_by(**job)
    assert evaluated - converted == {
        f"{tmp_path}/{x}" for x in ("out.onnx", "labels", "labels/a.txt")
    }
    assert all(f"{tmp_path}/masks/a.png" in x for x in read_by(**job, labels="masks", max_drop=1))


def test_a_tokenizer_counts_whether_named_or_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parsed("g (int64[N,L] ids) => (int64[N,L] y) { y = Neg(ids) }"), "m.onnx")
    (tmp_path / "tok").mkdir()
    for name in ("a.txt", "tokenizer.json", "tok/vocab.txt"):
        (tmp_path / name).write_text("good")
    assert f"{tmp_path}/tokenizer.json" in read_by(model="m.onnx", data="a.txt")[0]
    assert f"{tmp_path}/tok/vocab.txt" in read_by(model="m.onnx", data="a.txt", tokenizer="tok")[0]
