"""Text, in the forms that people keep it in, and the tokenizer that reads it."""

import json
import sys

import numpy as np
import onnx
import pytest
from fixtures import generative as tiny
from fixtures.models import joined, labels_of, parsed, random_weight, read_all, save_colour, spec
from tokenizers import BertWordPieceTokenizer, Tokenizer, models, pre_tokenizers

import onnxq
from onnxq import OnnxqError
from onnxq.cli.console import verdict_lines
from onnxq.data.config import DataConfig
from onnxq.data.draw import Draw
from onnxq.data.source import DataSource
from onnxq.data.text_files import read_texts

WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "good", "bad", "film", "##s", ",", '"']
IDS, MASK = (spec(name, "int64", (None, None)) for name in ("input_ids", "attention_mask"))
CLEAN = "text\tlabel\ngood, films\t1\nbad\t0\n"
CLEAN_IDS = [[2, 4, 8, 6, 7, 3], [2, 5, 3, 1, 1, 1]]


@pytest.fixture
def tokenizer(tmp_path):
    (tmp_path / "tok").mkdir()
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    BertWordPieceTokenizer(vocabulary).save(str(tmp_path / "tok/tokenizer.json"))
    return tmp_path / "tok"


@pytest.fixture
def read(tmp_path, tokenizer):
    def batches(name, content, *inputs, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        options = {"tokenizer": tokenizer, "batch_size": 2} | options
        return read_all(tmp_path / name, *(inputs or (IDS, MASK)), **options)

    return batches


def save_model(path, rows=None, **metadata):
    model = parsed(
        """g (int64[N,L] input_ids) => (float[N,2] y) {
            rows = Gather(table, input_ids)
            pooled = ReduceMean<keepdims=0>(rows, axes)
            y = MatMul(pooled, w)
        }""",
        table=random_weight(0, (rows or len(WORDS), 8)),
        w=random_weight(1, (8, 2)),
        axes=np.array([1]),
    )
    onnx.helper.set_model_props(model, {f"onnxq.{key}": x for key, x in metadata.items()})
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.tsv", CLEAN),
        ("windows.txt", "\ufeff" + CLEAN.replace("\n", "\r\n\t\r\n")),
        ("title.tsv", "Reviews, text, 2024\n\n" + CLEAN.replace("text\tlabel", "Sentence\tLABEL")),
        ("quoted.csv", 'id,label,text\n1,positive,"good, films"\n2,negative,bad\n'),
        ("semicolons.csv", "text;label\ngood, films;1,0\nbad;0,0\n"),
        ("pandas.csv", ',text,label\n5,"good, films",1\n2,bad,0\n'),
        ("r.tsv", '"text"\t"label"\n"1"\t"good, films"\t1\n"2"\t"bad"\t0\n'),
        ("rows.jsonl", '{"text": "good, films", "label": 1}\n\n{"Text": "bad", "Label": "0"}\n'),
    ],
)
def test_files_as_people_save_them(read, name, content):
    [batch] = read(name, content)
    assert batch.feed["input_ids"].tolist() == CLEAN_IDS
    assert batch.feed["attention_mask"].sum(axis=1).tolist() == [6, 3]
    assert (batch.labels.tolist(), batch.names) == ([1, 0], ("good, films", "bad"))


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@pytest.mark.parametrize("header", [",text", "Unnamed: 0,text"])
def test_an_index_is_neither_label_nor_text(read, name, header):
    [batch] = read(name, f"{header}\n0,good\n1,bad\n")
    assert (batch.names, batch.labels) == (("good", "bad"), None)


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("a.txt", "", "{}\n\n"),
        ("a.csv", "text,label\n", '"{}\n",0\n'),
        ("a.tsv", "text\n", "{}\n"),
        ("a.jsonl", "", '"{}"\n'),
    ],
)
def test_texts_are_drawn_from_the_whole_file_once_each(tmp_path, tokenizer, name, header, row):
    (tmp_path / name).write_text(header + "".join(map(row.format, range(2100))))
    drawn = [int(row.texts[0]) for row in read_texts(tmp_path / name, name, Draw(), "joined")]
    assert sorted(drawn) == list(range(2100))
    source = DataSource(DataConfig.of(data=tmp_path / name, tokenizer=tokenizer))
    [batches] = source.parts([IDS], [32], Draw())
    assert {int(batch.names[0]) // 300 for batch in batches} == set(range(7))


def test_lines_and_stray_quotes_are_kept_as_they_are(read):
    [batch] = read("a.txt", "good, text, films\n\n bad.jpg\nfilm", batch_size=3)
    assert (batch.names, batch.labels) == (("good, text, films", "bad.jpg", "film"), None)
    assert read("a.tsv", 'text\tlabel\n"good\t1\nbad"\t0\n')[0].names == ('"good', 'bad"')
    assert read("a.tsv", '\ttext\n\t"good\t""film"""\n')[0].names == ('good\t"film"',)


def test_every_input_is_filled_in_its_type_and_length(read):
    types = {"input_ids": "int32", "attention_mask": "bool", "token_type_ids": "int64"}
    inputs = [spec(x, t, (1, 4)) for x, t in (types | {"position_ids": "int32"}).items()]
    batches = read("a.tsv", CLEAN, *inputs)
    assert [joined(batches, x.name).dtype for x in inputs] == [x.dtype for x in inputs]
    assert joined(batches, "input_ids").tolist() == [[2, 4, 8, 3], [2, 5, 3, 1]]
    assert joined(batches, "position_ids").tolist() == [[0, 1, 2, 3], [0, 1, 2, 0]]
    with pytest.raises(OnnxqError, match="the model takes 4 tokens"):
        read("a.tsv", CLEAN, *inputs, max_length=5)


def test_rows_are_not_padded_to_each_other_without_a_mask(read):
    batches = read("a.tsv", CLEAN, IDS, max_length=5)
    assert [batch.feed["input_ids"].shape for batch in batches] == [(1, 5), (1, 3)]


def test_only_the_first_token_of_a_word_has_its_label(read):
    rows = [{"tokens": ["films", "bad"], "ner_tags": [7, 0]}, {"tokens": ["good"], "labels": [2]}]
    labels = labels_of(read("a.jsonl", "\n".join(map(json.dumps, rows))))
    assert labels == [[-100, 7, -100, 0, -100], [-100, 2, -100, -100, -100]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"good\nb\xe4d", "line 2 is not UTF-8"),
        ("a.txt", "good\n" + "x" * 1_000_001, "line 2 is over the limit"),
        ("a.txt", "\n\n", "no samples"),
        ("a.txt", "cat.jpg\n", "holds images"),
        ("a.csv", "size,label\n12,1", "no column of text"),
        ("a.csv", "one, two. Three\nfour\nfive", "no header"),
        ("a.csv", "text,label\ngood, films,1", "line 2: '1' is in a column with no header"),
        ("a.txt", "text,label\ngood, films,1", "line 2: '1' is in a column with no header"),
        ("a.csv", 'text,label\n"good,1\nbad,0', "line 2: unexpected end"),
        ("a.tsv", 'id\ttext\n1\t"good\nfilm"', "line 3 ends inside quotes"),
        ("a.tsv", 'text\tlabel\n"good\nfilm"\t1', "line 2 ends inside quotes"),
        ("a.jsonl", '{"text": "good"}\n{"text": ', "line 2 is not JSON"),
        ("a.jsonl", '{"text": 5}', "line 1 has no text"),
        ("a.jsonl", '{"text": "\\ud83d"}', "line 1: the tokenizer .* cannot take"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_text_is_refused_with_its_line(read, tmp_path, name, content, message):
    save_colour(tmp_path / "cat.jpg", 0)
    with pytest.raises(OnnxqError, match=f"{name}.*{message}"):
        read(name, content)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", CLEAN + "film\t\n", "line 4: the label is blank"),
        ("a.tsv", CLEAN + "film\t0.5\n", "line 4: the label is '0.5'"),
        ("a.csv", "text,label,label\ngood,1,1\nbad,0,0", "two columns are named label"),
        ("a.jsonl", '{"text": "good", "labels": [1, 2]}', "line 1: the label is '.1, 2.'"),
        ("a.jsonl", '{"tokens": ["good"], "labels": [1, 2]}', "line 1 has 1 tokens"),
    ],
)
def test_odd_labels_stop_only_a_task_that_reads_them(tmp_path, tokenizer, name, content, message):
    (data := tmp_path / name).write_text(content)
    model = save_model(tokenizer / "m.onnx")
    assert onnxq.eval(model, data=data, task="signal").samples
    assert onnxq.convert(model, precision="int8", data=data).size_bytes
    with pytest.raises(OnnxqError, match=message):
        onnxq.eval(model, data=data, task="classification")


def test_a_table_of_captions_is_text_to_a_text_model(read):
    [batch] = read("a.csv", "image,text\ncat.jpg,good\ndog.jpg,bad\n")
    assert batch.names == ("good", "bad")


@pytest.mark.parametrize("kind", ["classifier", "decoder", "text-to-text"])
def test_unknown_text_is_never_good(tmp_path, kind, caplog):
    if kind == "text-to-text":
        model = tiny.save_encoder_decoder(tmp_path / "m", takes_sound=False)
    else:
        model = tiny.save_language_model(tmp_path / "m")
    if kind == "classifier":
        model = save_model(model / "m.onnx", rows=tiny.WORDS)
    known = tiny.save_text(tmp_path / "known.txt", lines=32)
    (foreign := tmp_path / "foreign.txt").write_text("今天 天气 很好 我们 出去 走走 w7\n" * 90)
    assert onnxq.eval(model, model, data=known).models[1].verdict == "good"
    result = onnxq.compare(model, model, data=foreign, samples=32)
    assert result.verdict == "unknown" and "unknown tokens" in result.finding
    assert "into its unknown token" in caplog.text
    assert "--tokenizer" in verdict_lines(result)[1]


def test_your_own_metric_gets_no_label_that_could_not_be_read(tmp_path):
    model = save_model(tiny.save_language_model(tmp_path / "m") / "m.onnx", rows=tiny.WORDS)
    (data := tmp_path / "a.csv").write_text("text,label\n" + "w7 w8,3.8\n" * 16)
    with pytest.raises(OnnxqError, match=r"the label is '3\.8'"):
        onnxq.convert(model, precision="fp16", data=data, metric=lambda _: 1, max_drop=1)


def test_one_unknown_token_counts_for_all_that_it_stands_for(read, tokenizer):
    unigram = Tokenizer(models.Unigram([("<unk>", 0), ("▁", -1), ("▁good", -1)], 0))
    unigram.pre_tokenizer = pre_tokenizers.Metaspace()
    unigram.save(str(tokenizer / "tokenizer.json"))
    known, foreign = read("a.txt", "good\n今天天气很好我们出去走走", batch_size=1)
    assert foreign.feed["input_ids"].tolist() == [[1, 0]]
    assert known.unknown == 0 and foreign.unknown > 0.9


def test_the_tokenizer_is_found_in_or_beside_the_model(tmp_path, tokenizer, monkeypatch):
    (data := tmp_path / "a.tsv").write_text(CLEAN)
    with pytest.raises(OnnxqError, match="Pass --tokenizer"):
        onnxq.eval(save_model(tmp_path / "m.onnx"), data=data)
    stored = save_model(tmp_path / "m.onnx", tokenizer=(tokenizer / "tokenizer.json").read_text())
    assert onnxq.eval(stored, data=data).samples == 2
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
    onnxq.convert(save_model(tmp_path / "m.onnx"), precision="int8", data=data)
    with pytest.raises(OnnxqError, match=r"a\.tsv, line 2: .* id 8, but the model's table has 6"):
        onnxq.eval(save_model(tokenizer / "m.onnx", rows=6), data=data)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(OnnxqError, match=r"onnxq\[text\]"):
        onnxq.eval(stored, data=data)
