"""Pickles, `.npy` and `.npz` files."""

import collections
import contextlib
import io
import itertools
import os
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest
from fixtures.models import joined, labels_of, read_all, read_batches, spec

from onnxq import OnnxqError
from onnxq.data.pickles import read_pickle

ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)
NAMED = {"x": ROWS, "label": np.array([3, 1, 0, 2])}


def pickled(content, protocol=4):
    return lambda file: pickle.dump(content, file, protocol)


def as_numpy_1(file):
    # Protocol 2 spells names as lines of text, so they can be replaced.
    content = pickle.dumps(NAMED, 2)
    assert b"numpy._core" in content
    file.write(content.replace(b"numpy._core", b"numpy.core"))


def as_python_2(file):
    """Its default protocol writes an array's bytes as an escaped string."""
    for row, label in zip(*NAMED.values(), strict=True):
        file.write(
            b"(dp0\nS'x'\ncnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR"
            b"(I1\n(L3L\ntcnumpy\ndtype\n(S'f4'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntbI00\n"
            b"S%s\ntbsS'label'\nI%d\ns." % (repr(row.tobytes())[1:].encode(), label)
        )


def one_pickle_a_sample(file):
    for row, label in zip(*NAMED.values(), strict=True):
        pickle.dump({"x": row, "label": label}, file)


def written(path, write):
    with path.open("wb") as file:
        write(file)
    return path


FORMS = {
    **{f"protocol{number}.pickle": pickled(NAMED, number) for number in range(6)},
    "numpy1.pkl": as_numpy_1,
    "python2.pkl": as_python_2,
    "appended.pkl": one_pickle_a_sample,
    "ordered.pkl": pickled(collections.OrderedDict(NAMED)),
    "fortran.pkl": pickled(NAMED | {"x": np.asfortranarray(ROWS)}, 5),
    "list.pkl": pickled([{"x": ROWS[[i]], "label": NAMED["label"][i]} for i in range(4)]),
    "no suffix": pickled(NAMED),
    "plain.npz": lambda file: np.savez(file, **NAMED),
    "packed.npz": lambda file: np.savez_compressed(file, **NAMED),
    "unnamed.npz": lambda file: np.savez(file, ROWS, label=NAMED["label"]),
    "dict.npy": lambda file: np.save(file, NAMED),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_samples(tmp_path, name):
    batches = read_all(written(tmp_path / name, FORMS[name]))
    np.testing.assert_array_equal(joined(batches), ROWS, strict=True)
    assert labels_of(batches) == [3, 1, 0, 2]


@pytest.mark.parametrize("protocol", range(6))
def test_plain_values_are_read_as_python_reads_them(protocol):
    numbers = [0, 255, 256, -1, 2**31, 2**3000, -0.5, True, False, None]
    texts = ["", "é\n\\ x", "a" * 300, b"", b"\xff\n", b"a" * 300]
    tuples = [tuple(range(size)) for size in range(5)]
    many = [[number] for number in range(1100)]
    plain = {"a": numbers, (1, "b"): texts, 3: [tuples, {}, {1: []}, many, many[-1]]}
    content = pickle.dumps([plain, {1}, frozenset([2]), bytearray(b"x")], protocol)
    assert repr(read_pickle(io.BytesIO(content), len(content), "")) == repr([plain, [1], [2], b"x"])


def test_npy_feeds_the_only_input(tmp_path):
    np.save(tmp_path / "données 1.npy", np.asfortranarray(ROWS))
    np.testing.assert_array_equal(joined(read_all(str(tmp_path / "données 1.npy"))), ROWS)


@pytest.mark.parametrize("name", FORMS)
def test_truncated_file_is_refused(tmp_path, name):
    path = written(tmp_path / name, FORMS[name])
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(OnnxqError, match="truncated"):
        read_all(path)


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("form", [0, 2, 5, "npy", "npz"])
def test_pickle_that_names_a_function_is_not_run(tmp_path, form):
    content = {"x": ROWS, "extra": MakesFolder(tmp_path / "ran")}
    writers = {"npy": lambda f: np.save(f, content), "npz": lambda f: np.savez(f, **content)}
    path = written(tmp_path / "data.pickle", writers.get(form, pickled(content, form)))
    with pytest.raises(OnnxqError, match=r"names \w+\.mkdir.*None of it was run"):
        read_all(path)
    assert not (tmp_path / "ran").exists()


def torch_archive(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", b"")


def self_containing():
    items = []
    items.append(items)
    return items


def doubling(times):
    items = [ROWS]
    for _ in range(times):
        items = [items, items]
    return items


def vast_header(file):
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 3)}
    np.lib.format.write_array_header_1_0(file, header)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda f: f.write(b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n."), r"cpu\(\).numpy"),
        (torch_archive, "torch.save"),
        (pickled(np.load), "names numpy.load"),
        (pickled(self_containing()), "contains itself"),
        (pickled(doubling(24)), "would expand"),
        (lambda f: f.write(b"\x80\x04\x8e" + (2**50).to_bytes(8, "little")), "claims"),
        (lambda f: f.write(b"\x80\x05\x96" + (2**50).to_bytes(8, "little")), "claims"),
        (pickled({((1,),): ROWS}), "a key is a nested tuple"),
        (lambda f: f.write(b"\x80\x02\x82\x01)R."), "names a function by a number"),
        (lambda f: f.write(b"\x80\x04\x8c\x05numpy)\x85\x93."), "uses STACK_GLOBAL"),
        (vast_header, "claims float32"),
        (lambda f: None, "is empty"),
        (lambda f: f.write(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda f: f.write(b'{"x": [1, 2, 3]}'), "no format that onnxq reads"),
    ],
)
def test_refusal_names_the_cause(tmp_path, write, message):
    with pytest.raises(OnnxqError, match=message):
        read_all(written(tmp_path / "data.bin", write))


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_pickle_with_a_damaged_byte_is_read_or_refused(tmp_path, protocol):
    content = pickle.dumps(NAMED, protocol)
    for place, byte in itertools.product(range(len(content)), b"\0r\xff"):
        damaged = content[:place] + bytes([byte]) + content[place + 1 :]
        with contextlib.suppress(OnnxqError):
            read_pickle(io.BytesIO(damaged), len(damaged), "data")


def test_missing_file_gets_the_nearest_name(tmp_path):
    written(tmp_path / "calib.pickle", pickled(NAMED))
    with pytest.raises(OnnxqError, match=r"Did you mean 'calib\.pickle'"):
        read_all(tmp_path / "calib.pkl")


@pytest.mark.parametrize(
    ("write", "share_held"),
    [
        (lambda f, a: pickle.dump({"x": a}, f, 4), 1),
        (lambda f, a: pickle.dump({"x": a}, f, 5), 1),
        (np.save, 0),
        (np.savez, 0),
        (np.savez_compressed, 0),
    ],
)
def test_memory_holds_no_more_than_the_file(tmp_path, write, share_held):
    array = np.ones((200, 10_000))
    path = written(tmp_path / "data", lambda file: write(file, array))
    tracemalloc.start()
    try:
        count = sum(batch.count for batch in read_batches(path, [spec(shape=(None, 10_000))]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 200
    assert peak < (share_held + 0.1) * array.nbytes
