from itertools import islice

import numpy as np
import pytest
from fixtures.models import PIXELS, joined, labels_of, read_all, read_batches, save_colour, spec
from PIL import Image

from onnxq import OnnxqError
from onnxq.data.config import DataConfig
from onnxq.data.source import DataSource


@pytest.mark.parametrize(
    "names",
    [
        ["cat/z.png", "cat/a/b.png", "cat/a b/c.png", "cat/.d.png", "cat-2/é.PNG", "dog/e.png"],
        ["only/7/a.png", "only/3/b.png", "only/3/c.png", "__MACOSX/d.png"],
        ["loose.png", "sub/a.png", "sub/b.png"],
    ],
)
@pytest.mark.parametrize("end", ["", "/"])
def test_a_folder_reads_as_it_does_from_the_disk(s3, tmp_path, names, end):
    for shade, name in enumerate(names):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (shade, 0, 0)).save(tmp_path / name)
    (tmp_path / "notes.md").write_text("No image.")
    s3.put("images2/neighbour.png", tmp_path / names[0])

    def summary(data):
        return [(b.feed["input"].max(), str(b.labels)) for b in read_all(data, PIXELS)]

    assert summary(s3.put("images", tmp_path) + end) == summary(tmp_path)


@pytest.mark.parametrize("kind", ["s3", "http"])
def test_a_table_finds_its_images_beside_it(kind, request, tmp_path, temporary):
    store = request.getfixturevalue(kind)
    names = ["r #1.png", "é 100%.png"]
    for channel, name in enumerate(names):
        save_colour(tmp_path / name, channel)
    store.put("images", tmp_path)
    table = store.put(
        "lists/val.csv", f"file;label\n../images/{names[1]};1\n..\\images\\{names[0]};0"
    )
    batches = read_all(table, PIXELS)
    assert labels_of(batches) == joined(batches, "input")[..., 0, 0].argmax(1).tolist() == [1, 0]
    assert not list(temporary.iterdir())


def test_a_local_table_may_list_urls_of_which_few_are_fetched(http, tmp_path):
    save_colour(tmp_path / "a.png", 2)
    url = http.put("a.png", tmp_path / "a.png")
    rows = ["a.png,2", *(f"{url}?sig={number},2" for number in range(200))]
    (tmp_path / "val.csv").write_text("\n".join(rows))
    batches = list(islice(read_batches(tmp_path / "val.csv", [PIXELS]), 3))
    assert joined(batches, "input")[:, 2].min() == 200
    assert 2 <= len(http.requests) < 20


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("gone.png,1", "the image {}gone.png: it was not found"),
        ("page.png,1", "^{}page.png is empty, or is none of"),
        ("/home/me/cat.png,1", "^{}val.csv names the local path"),
        (",1", "^{}val.csv, line 3: the file is blank"),
    ],
)
def test_a_tables_faults_are_named_by_url(http, tmp_path, row, message):
    save_colour(http.folder / "good.png", 0)
    http.put("page.png", "<html>")
    with pytest.raises(OnnxqError, match=message.format(http.url())):
        read_all(http.put("val.csv", f"file,label\ngood.png,0\n{row}") + "?sig=1", PIXELS)


def test_arrays_are_read_and_their_copy_removed(http, temporary):
    values = np.arange(12, dtype=np.float32).reshape(4, 3)
    np.savez(http.folder / "x.npz", x=values)
    np.testing.assert_array_equal(joined(read_all(http.url("x.npz?sig=1"))), values)
    next(read_batches(http.url("x.npz"), [spec()]))
    assert not list(temporary.iterdir())
    http.put("x.npz", (http.folder / "x.npz").read_bytes()[:100])
    with pytest.raises(OnnxqError, match=f"^{http.url('x.npz')} is a truncated"):
        read_all(http.url("x.npz"))


def test_a_folder_on_the_web_is_refused(http):
    with pytest.raises(OnnxqError, match="for images a file,label table"):
        read_all(http.url("images/"), PIXELS)


@pytest.mark.parametrize("kind", ["s3", "http"])
def test_label_files_are_found_beside_the_images(kind, request, tmp_path):
    store = request.getfixturevalue(kind)
    for name in ("a.png", "é b.png"):
        save_colour(tmp_path / "my val" / name, 0)
    store.put("images", tmp_path)
    store.put("labels/my val/é b.txt", "3 0.5 0.5 1 1")
    table = store.put("val.txt", "images/my val/a.png\nimages/my val/é b.png")
    for labels in (None, table.replace("val.txt", "labels")):
        source = DataSource(DataConfig.of(data=table, labels=labels), reads_annotations=True)
        [batch] = source.batches([PIXELS], 2)
        assert [boxes.classes.tolist() for boxes in batch.labels] == [[], [3]]


def test_text_and_its_tokenizer_may_be_urls(http):
    folder = http.put("tok/vocab.txt", "[UNK]\n[CLS]\n[SEP]\ngood").removesuffix("/vocab.txt")
    data = http.put("a.jsonl", '{"text": "good"}')
    [batch] = read_all(data, spec("ids", "int64", (None, None)), tokenizer=folder)
    assert batch.feed["ids"].tolist() == [[1, 3, 2]]
