import pickle
import re

import pytest
from fixtures import generative as tiny
from fixtures.deep import WIDTH, residual_network, samples, sqnr_db
from fixtures.models import save_split

import onnxq
from onnxq.conversion.budgeting.allocation import Form, Weight, allocate, bytes_of
from onnxq.conversion.config import ConvertConfig

WEIGHTS = 12 * WIDTH**2


@pytest.mark.parametrize(
    ("typed", "size"),
    [("90MB", 90e6), (" 90 mb ", 90e6), ("1.5GB", 15e8), ("2MiB", 2**21), ("7k", 7e3), (123, 123)],
)
def test_sizes_as_people_type_them(typed, size):
    assert ConvertConfig.of(max_size=typed).max_size == size


@pytest.mark.parametrize("typed", ["90", "-1MB", "0MB", "big", "1,5GB", True, float("inf")])
def test_what_is_no_size_is_refused(typed):
    with pytest.raises(onnxq.OnnxqError, match="--max-size is a size with its unit"):
        ConvertConfig.of(max_size=typed)


@pytest.mark.parametrize("other", [{"min_sqnr": 20}, {"keep_fp16": 2}])
def test_another_way_to_choose_the_wide_layers_is_refused(other):
    with pytest.raises(onnxq.OnnxqError, match="Keep one"):
        ConvertConfig.of(max_size="1MB", data=samples(1), **other)


def test_bytes_go_where_they_save_most_and_a_large_weight_does_not_block_small_ones():
    forms = [Form("a", None, 4, 1), Form("b", None, 8, 0.01), Form("c", None, 16, 0)]
    large, loud, quiet = (Weight([], count, forms) for count in (1000, 100, 100))
    start, noise = dict.fromkeys((large, loud, quiet), forms[0]), {large: 50, loud: 9, quiet: 1}

    def bits(spare):
        return [x.bits for x in allocate(start, noise, bytes_of(start) + spare).values()]

    assert [bits(x) for x in (49, 50, 100, 550, 5000)] == [
        [4, 4, 4],
        [4, 8, 4],
        [4, 8, 8],
        [8, 8, 4],
        [16, 16, 16],
    ]


@pytest.mark.sweep
def test_more_room_gives_more_accuracy_and_is_used(tmp_path):
    model, data, found = residual_network(), samples(48), []
    for size in (int(WEIGHTS * x) for x in (0.9, 1.1, 1.8, 2.5, 5)):
        result = onnxq.convert(model, data=data, max_size=size)
        result.save(tmp_path / f"{size}.onnx")
        assert (tmp_path / f"{size}.onnx").stat().st_size <= size
        found.append((result.plan.precision, result.size_bytes / size, result))
    kinds, filled, results = zip(*found, strict=True)
    assert kinds == ("int4_weight", "int4_weight", "int8_weight", "fp16", "fp32")
    assert min(filled[:3]) > 0.95
    assert {x.precision for x in results[2].plan.layers.values()} == {"int8_weight", "fp16"}
    decibels = [sqnr_db(model, x.model) for x in results[:4]]
    assert decibels == sorted(decibels)
    for result in results[:3]:
        again = onnxq.convert(model, plan=result.plan, data=data)
        assert again.model.SerializeToString() == result.model.SerializeToString()


@pytest.mark.parametrize("data", [samples(48), None], ids=["data", "none"])
def test_the_sensitive_layers_get_the_bits(data):
    model = residual_network(loud=[2])
    layers = onnxq.convert(model, data=data, max_size=int(0.92 * WEIGHTS)).plan.layers.values()
    wide = {x.alias for x in layers if x.precision != "int4_weight"}
    assert {"MatMul_4", "MatMul_5"} <= wide and len(wide) < 6


def test_by_default_the_most_sensitive_fifth_takes_8_bits():
    model = residual_network(8, loud=[2])
    layers = onnxq.convert(model, precision="int4_weight", data=samples(48)).plan.layers.values()
    wide = {x.alias for x in layers if x.precision == "int8_weight"}
    assert len(wide) == 16 // 5 and {"MatMul_4", "MatMul_5"} < wide


@pytest.mark.parametrize("precision", ["auto", "int8", "fp16"])
def test_too_small_a_size_is_refused_with_one_that_fits(precision):
    model, options = residual_network(), {"data": samples(48), "precision": precision}
    with pytest.raises(onnxq.OnnxqError, match="No result fits in --max-size 1KB") as caught:
        onnxq.convert(model, max_size="1KB", **options)
    [least] = re.findall(r"takes about ([\d.]+)KB", str(caught.value))
    assert onnxq.convert(model, max_size=f"{least}KB", **options).size_bytes <= float(least) * 1000


@pytest.mark.parametrize("graphs_in", ["", "onnx"])
@pytest.mark.sweep
def test_the_graphs_of_a_folder_share_the_size(tmp_path, graphs_in):
    source = tiny.save_encoder_decoder(tmp_path / "m", takes_sound=False, graphs_in=graphs_in)
    options = {"data": tiny.save_text(tmp_path / "text.txt", 24), "samples": 8, "force": True}

    def size_of(name, **more):
        onnxq.convert(source, **options, **more).save(tmp_path / name)
        return sum(x.stat().st_size for x in (tmp_path / name).rglob("*.onnx*"))

    narrow, wide = size_of("a", precision="int4_weight"), size_of("b", precision="fp16")
    assert narrow < size_of("c", max_size=(limit := (narrow + wide) // 2)) <= limit

    with pytest.raises(onnxq.OnnxqError) as caught:
        size_of("d", max_size=narrow // 2)
    [least] = re.findall(r"takes about ([\d.]+)KB", str(pickle.loads(pickle.dumps(caught.value))))
    assert size_of("e", max_size=f"{least}KB") <= float(least) * 1000


def test_a_data_file_counts_whatever_it_is_called(tmp_path):
    save_split(residual_network(), source := tmp_path / "m.onnx")
    with pytest.raises(onnxq.OnnxqError) as caught:
        onnxq.convert(source, precision="fp16", max_size=1)
    (tmp_path / "out").mkdir()
    result = onnxq.convert(source, precision="fp16", max_size=caught.value.size)
    result.save(tmp_path / "out" / f"{'long' * 40}.onnx")
    files = [*(tmp_path / "out").iterdir()]
    assert len(files) == 2 and sum(x.stat().st_size for x in files) <= caught.value.size


@pytest.mark.parametrize("flag", [{"full_integer": True}, {"activations": "static"}])
def test_flags_for_integers_still_hold(flag):
    plan = onnxq.convert(residual_network(), data=samples(48), max_size="80KB", **flag).plan
    assert plan.precision == "int8" and plan.integer_layers
    if "activations" in flag:
        assert not any(x.is_dynamic for x in plan.activations.values())
    else:
        assert len(plan.integer_layers) == len(plan.layers)


def test_the_flag_is_given_back_as_it_can_be_typed():
    assert ConvertConfig.of(max_size="3KB").flags("max_size") == {"--max-size": ["3000B"]}
