import gc

import numpy as np
import onnx
import pytest
from fixtures.models import linear, random_weight, save_split

import onnxq
from onnxq.io import data_files, save
from onnxq.io.atomic import check_output
from onnxq.io.load import load_model
from onnxq.passes.core.graph import array_of


def weight_at(url):
    return array_of(load_model(url).model.graph.initializers["w"])


def put_split(store, tmp_path, seed=0, folder="in"):
    (local := tmp_path / f"{folder}{seed}").mkdir()
    save_split(linear(random_weight(seed)), local / "m.onnx")
    return store.put(folder, local) + "/m.onnx"


@pytest.mark.parametrize("kind", ["s3", "http"])
def test_external_data_comes_along_and_stays_while_in_use(kind, request, tmp_path, temporary):
    store = request.getfixturevalue(kind)
    loaded = load_model(put_split(store, tmp_path))
    assert loaded.files == (store.url("in/m.onnx"), store.url("in/weights.bin"))
    model = loaded.model.clone()
    del loaded
    gc.collect()
    np.testing.assert_array_equal(array_of(model.graph.initializers["w"]), random_weight())
    del model
    gc.collect()
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", b"<html>Log in</html>", "^{}/m.onnx is not an ONNX model"),
        ("weights.bin", b"short", "of {}/weights.bin, which has 5"),
        ("weights.bin", None, "external data {}/weights.bin: it was not found"),
    ],
)
def test_errors_name_the_url_and_not_its_copy(http, tmp_path, temporary, name, content, message):
    url = put_split(http, tmp_path)
    (http.folder / "in" / name).unlink()
    if content:
        http.put(f"in/{name}", content)
    with pytest.raises(onnxq.OnnxqError, match=message.format(http.url("in"))):
        load_model(url)
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("location", ["../weights.bin", "/weights.bin"])
def test_data_outside_the_models_folder_is_not_fetched(http, tmp_path, location):
    path = save_split(linear(random_weight()), tmp_path / "m.onnx")
    proto = onnx.load(path, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location
    with pytest.raises(onnxq.OnnxqError, match="outside the model's folder"):
        load_model(http.put("in/m.onnx", proto.SerializeToString()))
    assert http.requests == ["/in/m.onnx"]


def test_a_split_model_replaces_another_whole_or_not_at_all(s3, tmp_path, monkeypatch):
    first, second = (
        onnxq.convert(put_split(s3, tmp_path, seed), precision="fp32") for seed in (0, 1)
    )
    url = s3.url("out/m [1].onnx")
    first.save(url)
    upload = save.upload
    for allowed in (0, 1):
        steps = iter(range(allowed))

        def interrupted(file, target, steps=steps):
            if next(steps, None) is None:
                raise KeyboardInterrupt
            upload(file, target)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(save, "upload", interrupted)
            second.save(url)
        np.testing.assert_array_equal(weight_at(url), random_weight(0))
    for _ in range(2):
        second.save(url)
        np.testing.assert_array_equal(weight_at(url), random_weight(1))
        assert len([name for name in s3.names() if name.startswith("out/")]) == 2


def test_inputs_are_neither_replaced_nor_removed(s3, tmp_path):
    result = onnxq.convert(put_split(s3, tmp_path), precision="fp32")
    for name in ("in/m.onnx", "in/weights.bin"):
        with pytest.raises(onnxq.OnnxqError, match="also an input"):
            result.save(s3.url(name))
    result.save(s3.url("out.onnx"))
    renamed = s3.put("renamed.onnx", s3.read("out.onnx"))
    onnxq.convert(renamed, precision="fp16").save(s3.url("out.onnx"))
    np.testing.assert_array_equal(weight_at(renamed), random_weight())


def test_a_copy_in_the_store_keeps_its_data(s3, monkeypatch):
    monkeypatch.setattr(data_files, "_GRACE_S", 0)
    for seed in (0, 1, 2):
        model = load_model(linear(random_weight(seed))).model
        save.save_model(model, s3.url("out.onnx"), external=True)
        if not seed:
            s3.put("copy.onnx", s3.read("out.onnx"))
    np.testing.assert_array_equal(weight_at(s3.url("copy.onnx")), random_weight(0))
    assert len(s3.names()) == 4


def test_writing_needs_no_right_to_list_or_read(s3):
    s3.log_in("uploader")
    check_output(url := s3.url("out.onnx"))
    save.save_model(load_model(linear(random_weight())).model, url, external=True)
    s3.log_in("reader")
    np.testing.assert_array_equal(weight_at(url), random_weight())
