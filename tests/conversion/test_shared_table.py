"""An encoder and a decoder with one embedding table."""

import onnx
import onnx_ir as ir
import pytest
from fixtures import generative as tiny

import onnxq
from onnxq.conversion.folders import run


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return tiny.save_text(tmp_path_factory.mktemp("text") / "text.txt", 24)


def weights_of(model):
    return {name: x.const_value.tobytes() for name, x in model.graph.initializers.items()}


def places_of_table(folder):
    """Return the file and the offset of the table of each graph."""
    places = []
    for file in sorted(folder.glob("**/*.onnx")):
        weights = onnx.load(file, load_external_data=False).graph.initializer
        for table in (x for x in weights if sorted(x.dims) == [tiny.WIDTH, tiny.WORDS]):
            entries = {entry.key: entry.value for entry in table.external_data}
            places.append((entries.get("location", file.name), entries.get("offset")))
    return places


@pytest.mark.parametrize("precision", ["int4_weight", "int8", "fp16"])
def test_the_table_is_stored_once_and_the_verdict_is_of_what_is_saved(
    tmp_path, text, precision, monkeypatch
):
    source, out = tiny.save_encoder_decoder(tmp_path / "m", takes_sound=False), tmp_path / "out"
    opened, open_ = [], run.open_beside
    monkeypatch.setattr(run, "open_beside", lambda *x: opened.append(x[1]) or open_(*x))
    data, plan = {"data": text, "samples": 8, "force": True}, tmp_path / "plan.json"
    result = onnxq.convert(source, precision=precision, save_plan=plan, **data)
    expected_size = result.size_bytes
    result.save(out)
    first, second = places_of_table(out)
    assert first == second and first[0] == "decoder_model_merged.onnx_data"
    assert expected_size == result.size_bytes == sum(x.stat().st_size for x in out.iterdir())
    assert onnxq.inspect(out).size_bytes == expected_size
    judged = [
        x for x in opened if "states" in [y.name for y in x.graph.outputs] and x.metadata_props
    ]
    saved = ir.load(out / "encoder_model.onnx")
    assert weights_of(judged[-1]) == weights_of(saved)
    assert onnxq.compare(source, out, data=text, samples=4).sqnr_db > 8

    onnxq.convert(source, plan=plan, **data).save(tmp_path / "again")
    for file in out.glob("*.onnx*"):
        assert file.read_bytes() == (tmp_path / "again" / file.name).read_bytes()


def test_for_transformers_js_each_graph_keeps_its_own(tmp_path, text):
    source = tiny.save_encoder_decoder(tmp_path / "m", takes_sound=False, graphs_in="onnx")
    onnxq.convert(source, precision="int8_weight", data=text).save(tmp_path / "out")
    files = [file for file, _ in places_of_table(tmp_path / "out")]
    assert files == ["decoder_model_merged.onnx", "encoder_model.onnx"]
