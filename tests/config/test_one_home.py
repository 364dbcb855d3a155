"""Keywords, flags, files and plans all come from the configs."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from fixtures.models import linear, random_weight

import onnxq
from onnxq.analysis.config import CompareConfig, EvalConfig, InspectConfig
from onnxq.batching.config import BatchConfig
from onnxq.config.base import Config
from onnxq.conversion.config import ConvertConfig
from onnxq.exporting.config import ExportConfig
from onnxq.finetuning.config import FinetuneConfig

CONFIGS = {
    "batch": BatchConfig,
    "compare": CompareConfig,
    "convert": ConvertConfig,
    "eval": EvalConfig,
    "export": ExportConfig,
    "finetune": FinetuneConfig,
    "inspect": InspectConfig,
}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_function_hands_every_keyword_to_its_config(name, monkeypatch):
    function, fields = getattr(onnxq, name), CONFIGS[name].model_fields
    parameters = inspect.signature(function).parameters.values()
    keywords = {p.name: p.default for p in parameters if p.kind == p.KEYWORD_ONLY}
    assert keywords.keys() - {"set"} == fields.keys()
    for key, field in fields.items():
        assert keywords[key] in (None, field.default, inspect.Parameter.empty)

    def stop(**given):
        raise LookupError(given)

    monkeypatch.setattr(Config, "of", stop)
    with pytest.raises(LookupError) as stopped:
        function(*["a"] * (2 if name == "compare" else 1), **{key: key for key in fields})
    assert stopped.value.args[0] == {key: key for key in fields}


def test_typed_text_and_python_values_make_the_same_config():
    python = {"samples": np.int64(8), "min_sqnr": 30, "gptq": False, "fp8_params": ["F143"] * 2}
    typed = {"samples": " 8", "min_sqnr": "30", "gptq": "No", "fp8_params": "F143,F143"}
    first = ConvertConfig.of(precision="fp8", data="d", shape={"x": (1, 3)}, skip=["a"], **python)
    second = ConvertConfig.of(precision=" FP8", data="d", shape="x = 1x3", skip="a", **typed)
    assert first == second
    with pytest.raises(ValueError, match="frozen"):
        first.samples = 9


def test_a_config_is_written_as_the_flags_that_make_it(tmp_path):
    config = ConvertConfig.of(precision="int8", data="d", skip=["a", "b"], gptq=False, samples=128)
    flags = {"--precision": ["int8"], "--data": ["d"], "--skip": ["a", "b"], "--no-gptq": []}
    assert config.flags(*ConvertConfig.options()) == flags
    assert config.but(data=np.zeros(3)).flags("data") is None


def test_the_default_output_is_checked_before_any_work(onnxq_cli, tmp_path):
    (tmp_path / "m.onnx").write_bytes(linear(random_weight()).SerializeToString())
    onnxq.convert(tmp_path / "m.onnx", precision="fp16", save_plan=tmp_path / "plan.json")
    (tmp_path / "m.onnx").write_text("a model that would be refused, were it read")
    (tmp_path / "m.fp16.onnx").mkdir()
    for flags in (["--precision", "FP16"], ["--plan", "plan.json"]):
        assert "m.fp16.onnx is a folder" in onnxq_cli("convert", "m.onnx", *flags, status=2).stderr


def test_help_needs_neither_numpy_nor_onnx():
    script = "import sys, onnxq.cli.main; print({'numpy', 'onnx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_empty_values_mean_what_they_meant_in_the_first_release(onnxq_cli, tmp_path):
    config = ConvertConfig.of(precision="int8", fallback="", provider="", gptq=None)
    assert config.changed() == {"precision": "int8", "gptq": False}
    (tmp_path / "m.onnx").write_bytes(linear(random_weight()).SerializeToString())
    (tmp_path / "onnxq.toml").write_text('precision = "fp16"\nshape = []\nskip = []\nfallback = ""')
    assert "1 fp16" in onnxq_cli("convert").stdout
