"""A model in onnx/ finds its tokenizer and settings, however it is named."""

import numpy as np
import onnx
import pytest
from fixtures import generative as tiny
from fixtures.models import parsed, random_weight

import onnxq


def save_classifier(folder):
    tiny.save_language_model(folder)
    text = """g (int64[N,L] input_ids) => (float[N,2] y) {
        rows = Gather(table, input_ids)
        y = ReduceMean<keepdims=0>(rows, axes)
    }"""
    model = parsed(text, table=random_weight(0, (tiny.WORDS, 2)), axes=np.array([1]))
    onnx.save(model, folder / "model.onnx")


@pytest.fixture(scope="module", params=[save_classifier, tiny.save_language_model])
def made(request, tmp_path_factory):
    """A snapshot of links, as in the Hub's cache, and a flat folder with the same files."""
    root = tmp_path_factory.mktemp("beside")
    request.param(root / "flat")
    (root / "snapshot/onnx").mkdir(parents=True)
    for file in (root / "flat").iterdir():
        (blob := root / f"blob-{file.stem}").write_bytes(file.read_bytes())
        (root / "snapshot" / ("onnx" if file.suffix == ".onnx" else "") / file.name).symlink_to(
            blob
        )
    (root / "latest").symlink_to("snapshot/onnx")
    tiny.save_text(root / "text.txt", lines=4)
    return root


@pytest.mark.parametrize(
    ("start", "name"),
    [
        *(("", f"snapshot{end}") for end in ("", "/onnx", "/onnx/", "/onnx/model.onnx")),
        *(("snapshot/onnx", name) for name in ("model.onnx", ".", "..", "../onnx/model.onnx")),
        ("", "latest"),
    ],
)
def test_every_name_gives_the_flat_folders_result(made, monkeypatch, start, name):
    monkeypatch.chdir(made / start)
    found, flat = (onnxq.eval(x, data=made / "text.txt") for x in (name, made / "flat"))
    assert found.samples == flat.samples > 1
    assert found.models[0].perplexity == flat.models[0].perplexity


def test_a_folder_named_onnx_may_hold_everything_itself(made, tmp_path):
    (tmp_path / "onnx").symlink_to(made / "flat")
    (tmp_path / "tokenizer.json").write_text("another model's")
    for name in ("", "onnx", "onnx/model.onnx"):
        assert onnxq.eval(tmp_path / name, data=made / "text.txt").samples > 1


def test_compare_looks_beside_the_original_too(made, tmp_path):
    original = made / "snapshot/onnx/model.onnx"
    (tmp_path / "away.onnx").write_bytes(original.read_bytes())
    assert onnxq.compare(original, tmp_path / "away.onnx", data=made / "text.txt").samples > 1
