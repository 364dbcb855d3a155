"""What a jobs file means, seen through dry runs."""

import inspect
import re

import onnx
import pytest
from fixtures.models import linear, random_weight

import onnxq
from onnxq.batching import keys
from onnxq.batching.expansion import expand
from onnxq.batching.jobs_file import MAX_BYTES, read_entries
from onnxq.batching.workspace import Workspace
from onnxq.cli.main import cli
from onnxq.io.marks import is_converted

A = {"model": "a.onnx", "precision": "fp16"}


def settings_of(project, overrides=()):
    workspace = Workspace(project.folder, project.folder / "work")
    return [job.settings for job in expand(read_entries(project.file, overrides), workspace)]


def test_a_job_takes_every_option_of_convert_and_export():
    flags = {p.name for p in cli.commands["convert"].params if p.expose_value} - {"as_json"}
    assert flags == {"model", *keys.CONVERT}
    assert set(inspect.signature(onnxq.export).parameters) == {
        "force",
        "source",
        *keys.EXPORT,
        "custom_ops",
        "fit",
    }


def test_globs_and_lists_multiply(project):
    job = {"model": "*.onnx", "precision": ["int8", "fp8"], "loss": ["mse", "kld"]}
    project.write(job, output="out/{model}.{precision}.{loss}.onnx", data="calib.npz")
    assert project.listed() == [
        f"out/{model}.{precision}.{loss}.onnx"
        for model in "ab"
        for precision in ("int8", "fp8")
        for loss in ("mse", "kld")
    ]


def test_a_job_with_no_precision_is_auto(project):
    project.write({"model": "a.onnx", "full_integer": True})
    assert project.listed() == ["a.auto.onnx"] and settings_of(project)[0]["full_integer"]


def test_a_dry_run_writes_nothing(project):
    project.write(A, output="out/a.onnx")
    before = sorted(project.folder.rglob("*"))
    assert project.statuses(dry_run=True) == {"out/a.onnx": "pending"}
    assert sorted(project.folder.rglob("*")) == before


def test_the_default_output_is_that_of_convert_with_what_varies(project):
    project.save_model("sub/c.onnx", 0)
    project.write(
        {"model": "sub/c.onnx", "precision": "fp16", "loss": "mae"},
        {"model": "a.onnx", "precision": "int8", "loss": ["mse", "kld"]},
        {"model": "b.onnx", "precision": "int4_weight", "block_size": [16, 64]},
        {"model": "b.onnx", "precision": "fp8"},
        {"model": "b.onnx", "precision": "fp8", "skip": ["/fc/*"], "no_gptq": True},
        {"source": "hf:org/bert-base", "precision": "fp16"},
    )
    assert project.listed() == [
        "sub/c.fp16.onnx",
        *("a.int8.mse.onnx", "a.int8.kld.onnx"),
        *("b.int4_weight.block_size-16.onnx", "b.int4_weight.block_size-64.onnx"),
        *("b.fp8.onnx", "b.fp8.no_gptq.skip-fc.onnx"),
        "bert-base.fp16.onnx",
    ]


def test_a_template_tells_namesakes_by_their_folder(project):
    for name in ("bert", "vit"):
        project.save_model(f"{name}/model.onnx", 0)
    project.write(A | {"model": "*/model.onnx", "output": "out/{folder}.onnx"})
    assert project.listed() == ["out/bert.onnx", "out/vit.onnx"]


def test_lists_of_losses_and_of_fp8_parameters(project):
    project.write(
        A | {"precision": "int8", "loss": ["default", "kld"]},
        A | {"precision": "fp8", "fp8_params": ["F143,F143", "F152,F152"]},
        A | {"precision": "fp8_weight", "fp8_params": ["F143", "F143", -3, -3]},
    )
    assert project.listed() == [
        *("a.int8.onnx", "a.int8.kld.onnx"),
        *("a.fp8.fp8_params-F143_F143.onnx", "a.fp8.fp8_params-F152_F152.onnx"),
        "a.fp8_weight.onnx",
    ]


def test_a_plan_gives_the_precision(project):
    onnxq.convert(project.folder / "a.onnx", precision="fp8", save_plan=project.folder / "a.json")
    project.write({"model": "a.onnx", "plan": "{model}.json"})
    assert project.listed() == ["a.fp8.onnx"]


def test_globs_pass_over_converted_models_and_other_files(project):
    onnxq.convert(project.folder / "a.onnx", precision="fp16").save(project.folder / "small.onnx")
    project.save_model("other.work/.exports/made.onnx", 0)
    project.save_model("[v2]/c.onnx", 0)
    project.write({"model": "**/*", "precision": "fp8"})
    assert project.listed() == ["[v2]/c.fp8.onnx", "a.fp8.onnx", "b.fp8.onnx"]
    project.write({"model": "[v2]/c.onnx", "precision": "fp8"})
    assert project.listed() == ["[v2]/c.fp8.onnx"]


def test_only_the_metadata_entry_marks_a_model_as_converted(tmp_path):
    model, file = linear(random_weight()), tmp_path / "model.onnx"
    model.doc_string = model.graph.name = "\n\x10onnxq.conversion"
    for entries, expected in (
        ({"onnxq.conversions": "1"}, False),
        ({"onnxq.conversion": ""}, True),
    ):
        onnx.helper.set_model_props(model, {"author": "x" * 300, **entries, "z": "1"})
        onnx.save(model, file)
        assert is_converted(file) == expected
    for junk in (b"", b"\xff" * 100, file.read_bytes()[:5000]):
        file.write_bytes(junk)
        assert not is_converted(file)


def test_an_option_goes_to_the_precisions_that_take_it(project):
    job = {"model": "a.onnx", "precision": ["fp16", "int4_weight"], "block_size": [16, 64]}
    project.write(job, {"model": "b.onnx", "precision": "fp8"}, reduce_range=True)
    assert [
        (s["precision"], s.get("block_size"), s.get("reduce_range")) for s in settings_of(project)
    ] == [
        ("fp16", None, None),
        ("int4_weight", 16, None),
        ("int4_weight", 64, None),
        ("fp8", None, None),
    ]


def test_a_job_wins_over_the_defaults_and_set_over_both(project, tmp_path, monkeypatch):
    project.write({"source": "timm:x", "samples": 8, "data": ""}, {}, **A, samples=4, data="d.npz")
    first, second = settings_of(project)
    assert first == {"source": "timm:x", "precision": "fp16", "samples": 8, "output": "x.fp16.onnx"}
    assert (second["model"], second["samples"], second["data"]) == ("a.onnx", 4, "d.npz")

    monkeypatch.chdir(tmp_path.parent)
    words = [
        "samples=2",
        "precision=int8,fp8",
        'skip=["x", "y"]',
        "data=e.npz",
        "html={model}.html",
    ]
    changed = settings_of(project, words)
    assert [s["precision"] for s in changed] == ["int8", "fp8"] * 2
    assert (changed[-1]["samples"], changed[-1]["html"]) == (2, str(tmp_path.parent / "a.html"))
    assert (changed[0]["skip"], changed[0]["data"]) == (["x", "y"], str(tmp_path.parent / "e.npz"))
    assert settings_of(project, {"samples": 2, "data": None})[1].keys() == {*A, "samples", "output"}


def test_a_file_as_people_type_it_means_the_same(project):
    job = {"precision": ["int8_weight", "fp8"], "skip_op": ["Gemm"], "samples": 8, "gptq": False}
    project.write({"model": "sub/c.onnx", "shape": ["x=1,64"], "passes": ["p.py"], **job})
    clean = settings_of(project)
    project.file.write_bytes(
        "\ufeff# Release\r\nVersion = '1'\r\n\r\n[[Job]]\r\nMODEL = ' sub\\c.onnx '\r\n"
        "Precision = 'INT8-weight; FP8'\r\nskip-op = 'Gemm'\r\nsamples = '8'\r\n"
        "--no-gptq = 'yes'\r\nshape = { x = [1, 64] }\r\npass = 'p.py'\r\n".encode()
    )
    assert settings_of(project) == clean


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (
            A | {"precison": "int8"},
            "job 2 has the unknown key 'precison'. Did you mean 'precision'",
        ),
        (A | {"precision": ["fp8", "in8"]}, "not 'in8'. Did you mean 'int8'"),
        (A | {"precision": []}, "precision is an empty list"),
        (A | {"samples": "many"}, "samples is a whole number from 1 up, not 'many'"),
        (A | {"samples": 0}, "job 2: samples is a whole number from 1 up"),
        (A | {"timeout": 0}, "timeout is a number of seconds above 0"),
        (A | {"data": True}, "data takes text"),
        (A | {"block_size": 16}, "job 2: --block-size applies to --precision int4_weight"),
        (A | {"min_sqnr": 30}, "--min-sqnr 30 needs real samples"),
        (A | {"resize": "big"}, "resize is 'big'"),
        (A | {"mean": "grey"}, "mean takes one number"),
        (A | {"Model": "b.onnx"}, "sets 'model' twice"),
        (A | {"source": "timm:x"}, "both model and source"),
        ({"precision": "fp16"}, "neither model nor source"),
        (A | {"model": "none/*.onnx"}, "matches no .onnx file"),
        (A | {"output": "{modle}.onnx"}, "unknown field {modle}. Did you mean 'model'"),
        (A | {"output": "x/../B.fp8.onnx"}, "Two jobs would write the same output"),
        (A | {"precision": ["fp8", "fp16"], "output": "x.onnx"}, "stands for several jobs"),
        (A | {"output": "b.onnx"}, "and also the model of"),
        (A | {"output": "jobs.toml"}, "and also the jobs file"),
        (A | {"model": "b.fp8.onnx"}, "jobs run in any order"),
        (A | {"output": "https://127.0.0.1/a.onnx"}, "a web address is only read"),
        (A | {"fail_over_drop": 1}, "needs samples that calibration did not see"),
        (A | {"fail_over_drop": 1, "data": "d", "eval_data": "./d"}, "calibration did not see"),
        (A | {"fail_under_top1": 0.98}, "is a percentage above 1"),
        (A | {"outputs": "y", "eval_data": "d"}, "cuts the model"),
        (A | {"output": "out/"}, "output names a file"),
        (A | {"output": "."}, "but it is a folder"),
        (A | {"pass": "http://127.0.0.1/edit.py"}, "runs no code from a URL"),
    ],
)
def test_a_bad_job_stops_the_batch_before_any_work(project, job, message):
    project.write({"model": "b.onnx", "precision": "fp8"}, job)
    with pytest.raises(onnxq.OnnxqError, match=re.escape(message)):
        onnxq.batch(project.file)
    assert not (project.folder / "b.fp8.onnx").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no [[job]] table"),
        (b"[job]\nmodel = 'a.onnx'", "with two brackets"),
        (b"[[jobs]]", "'jobs' outside its tables. Did you mean 'job'"),
        (b"model = 'a.onnx'", "'model' outside its tables"),
        (b"job = [1]", "job 1 is not a table"),
        (b"version = 2", "Upgrade onnxq"),
        (b"[[job]]\nmodel = a.onnx", "not valid TOML"),
        ("[[job]]".encode("utf-16"), "not valid TOML in UTF-8"),
        pytest.param(b"a = " + b"[" * 5000, "not valid TOML", id="deep"),
        pytest.param(b"#" * (MAX_BYTES + 1), "over the limit", id="large"),
        pytest.param(
            f"[[job]]\nmodel='a'\nprecision='fp8'\nsamples={[*range(1, 999)]}\n"
            f"keep_fp16={[*range(999)]}".encode(),
            "limit of 10,000 jobs",
            id="many",
        ),
    ],
)
def test_a_bad_file_is_refused(project, content, message):
    project.file.write_bytes(content)
    with pytest.raises(onnxq.OnnxqError, match=re.escape(message)):
        onnxq.batch(project.file)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jobs": 0}, "--jobs is a whole number"),
        ({"timeout": float("nan")}, "--timeout is a number"),
        ({"set": ["samples"]}, "--set takes KEY=VALUE"),
        ({"set": ["sample=3"]}, "--set has the unknown key 'sample'. Did you mean 'samples'"),
        ({"csv": "a.onnx"}, "is --csv and also the model"),
    ],
)
def test_bad_flags_are_refused(project, monkeypatch, options, message):
    monkeypatch.chdir(project.folder)
    with pytest.raises(onnxq.OnnxqError, match=re.escape(message)):
        onnxq.batch(project.write(A), **options)
