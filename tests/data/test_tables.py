"""A `file,label` table, as people and spreadsheets save it."""

import unicodedata

import numpy as np
import pytest
from fixtures.models import save_colour

from onnxq import OnnxqError
from onnxq.data.file_tables import list_table
from onnxq.data.stacks import require_readable

CLEAN = "file,label\nimg/a.png,705\nimg/é b.png,3\n"


@pytest.fixture
def read(tmp_path):
    for name in ("a.png", "é b.png"):
        save_colour(tmp_path / "img" / name, 0)

    def rows(content):
        table = tmp_path / "table.csv"
        table.write_bytes(content.encode() if isinstance(content, str) else content)
        return [(image.path.name, image.label) for image in list_table(table, table)]

    return rows


SAME = {
    "clean": CLEAN,
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces round cells": CLEAN.replace(",", " , "),
    "letter case": CLEAN.replace("file,label", "File Name,LABEL"),
    "empty rows": CLEAN.replace("\n", "\n,\n\n"),
    "title": "Validation images, 2024\n\n" + CLEAN,
    "title with another separator": "Validation images, 2024\n" + CLEAN.replace(",", ";"),
    "note that looks like a header": "Path,D:/photos\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "no header": CLEAN.removeprefix("file,label\n"),
    "backslashes": CLEAN.replace("/", "\\"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "quotes": '"file","label"\n"img/a.png","705"\n"img/é b.png","3"',
    "index and other order": ",label,file\n0,705,img/a.png\n1,3,img/é b.png\n",
    "index and other names": ",photo,breed\n9,img/a.png,705\n4,img/é b.png,3\n",
    "R's write.table": '"file" "label"\n"1" "img/a.png" 705\n"2" "img/é b.png" 3\n',
    "R with other names": '"photo" "label"\n"7" "img/a.png" 705\n"2" "img/é b.png" 3\n',
    "R with files as row names": '"label"\n"img/a.png" 705\n"img/é b.png" 3\n',
    "index and semicolons": ";photo;breed\n9;img/a.png;705\n4;img/é b.png;3\n",
    "index moved": "photo,breed,Unnamed: 0\nimg/a.png,705,9\nimg/é b.png,3,4\n",
    "index and no header": "0,img/a.png,705\n1,img/é b.png,3\n",
    "title and label first": "My photos\n705,img/a.png\n3,img/é b.png\n",
    "title over the second column": ",Photos\nimg/a.png,705\nimg/é b.png,3\n",
    "spaces": 'label file\n705 img/a.png\n3 "img/é b.png"\n',
    "spaces and no header": 'img/a.png 705\n"img/é b.png" 3\n',
    "a space after a quote": 'file,label\n"img/a.png" ,705\n"img/é b.png" ,3\n',
    "a title that names an image": "From a.png onwards\n" + CLEAN,
    "bars in every row": "photo,label,tags\nimg/a.png,705,x|y\nimg/é b.png,3,x|z\n",
    "decimals": "file;label\nimg/a.png;705,00\nimg/é b.png;3,0\n",
    "decimals and no header": "img/a.png;705,00\nimg/é b.png;3,0\n",
    "exponents": "file,label\nimg/a.png,7.05E+02\nimg/é b.png,3.000000000000000000e+00\n",
}


@pytest.mark.parametrize("variant", SAME)
def test_variant_reads_as_the_clean_table(read, variant):
    assert read(SAME[variant]) == [("a.png", 705), ("é b.png", 3)]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "header", [",photo", "Unnamed: 0,photo", '"","photo"', ",0", "index,photo", ",file", "file"]
)
def test_row_names_are_no_labels(read, caplog, header, separator):
    table = f"{header}\n8,img/a.png\n2,img/é b.png\n".replace(",", separator)
    assert read(table) == [("a.png", None), ("é b.png", None)]
    assert not caplog.text


def test_a_column_that_counts_the_rows_is_a_label_only_by_name(read, caplog):
    rows = "0,img/a.png\n1,img/é b.png\n"
    assert read("label,photo\n" + rows) == [("a.png", 0), ("é b.png", 1)]
    assert read(rows) == read("no,photo\n" + rows) == [("a.png", None), ("é b.png", None)]
    assert "counts its rows" in caplog.text


def test_class_names_are_numbered_in_sorted_order(read):
    assert read(CLEAN.replace("705", "dog").replace("3", "cat")) == [("a.png", 1), ("é b.png", 0)]


@pytest.mark.parametrize("header", ["file,label", "file,breed"])
def test_missing_labels_get_a_warning(read, caplog, header):
    assert read(f"{header}\nimg/a.png,\n") == [("a.png", None)]
    assert "no labels" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("705", ""), "line 2: the label is blank"),
        (CLEAN.replace("705", "n/a"), "line 2: the label is 'n/a'"),
        (CLEAN.replace("705", "7.5"), "line 2: the label is '7.5'"),
        (CLEAN.replace("705", "1.000"), "line 2: the label is '1.000'"),
        (CLEAN.replace("705", "1,000"), "line 2: '000' is in a column with no header"),
        (CLEAN.replace("705", "cat").replace("3", "Cat"), "line 3: the label 'Cat' is 'cat'"),
        ("file,label,label\nimg/a.png,1,2\n", "two columns are named label"),
        ("img/a.png,1,2\n", "any of 2 columns could be the label"),
    ],
)
def test_odd_labels_are_refused_only_where_they_are_needed(read, content, message):
    [(name, label), *_] = read(content)
    assert name == "a.png"
    with pytest.raises(OnnxqError, match=message):
        require_readable(np.array([label]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("a.png", "A.jpg"), r"line 2: there is no image 'img/A\.jpg'.*'a\.png'"),
        (CLEAN + "Total,708\n", "line 4: there is no image 'Total'"),
        (CLEAN.replace("705", '"705'), "line 2: a quote is not closed"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("file,label\n", "a header but no samples"),
        ("sentence\tlabel\na fine film\t1\n", "lists no images"),
    ],
)
def test_refusal_names_the_cause(read, content, message):
    with pytest.raises(OnnxqError, match=message):
        read(content)
