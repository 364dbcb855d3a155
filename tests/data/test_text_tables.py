"""Which texts a file holds: pairs, single texts, or running text."""

import csv
import io
import json

import pytest
from fixtures.models import joined, parsed, read_all, spec
from onnx_ir import from_proto
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer

from onnxq import OnnxqError
from onnxq.data.draw import IN_ORDER
from onnxq.data.hints import text_use
from onnxq.data.text_files import read_texts
from onnxq.data.tokenizer import load_tokenizer
from onnxq.generation.windows import windows_of

PAIRS = [
    ("who wrote it", 'Nobody knows, or so "they" say; ask again.'),
    ("where is Oslo", "It lies in the south of Norway."),
    ("what is a cat", "A cat is a small, furry animal."),
]
INPUTS = [spec(x, "int64", (None, None)) for x in ("input_ids", "token_type_ids", "attention_mask")]
CODE = "def f(x):\n    if x:\n\n\n        return 1\n\treturn 2\n"


def table(header, rows=PAIRS, form="csv"):
    if form == "jsonl":
        return "".join(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows)
    separator = {"csv": ",", "tsv": "\t", "txt": "\t"}.get(form, form)
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([header, *rows])
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def texts(content, suffix="csv", use="joined"):
        (file := tmp_path / f"a.{suffix}").write_text(content, newline="")
        return [row.texts for row in read_texts(file, file.name, IN_ORDER, use)]

    return texts


@pytest.mark.parametrize("form", ["csv", "tsv", "txt", "jsonl"])
@pytest.mark.parametrize(
    "names",
    [
        *("query,passage", "question,context", "sentence1,sentence2", "text,text_pair"),
        *("question,sentence", "Premise,Hypothesis", "question,answer", "q,passage"),
        *("source,target", "Frage,Antwort"),
    ],
)
def test_pairs_under_any_names(read, names, form, caplog):
    rows = [(f"D{n}", *pair, n / 2, "train") for n, pair in enumerate(PAIRS)]
    assert read(table(["key", *names.split(","), "score", "split"], rows, form), form) == PAIRS
    assert "not from" not in caplog.text


@pytest.mark.parametrize("names", ["context,question", "text_pair,text", "passage,q"])
def test_names_give_the_order(read, names):
    assert read(table(names.split(","), [pair[::-1] for pair in PAIRS])) == PAIRS


@pytest.mark.parametrize("header", [("query", "passage"), ("left", "right")])
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize(
    "above", ["", "\ufeff", "My pairs{0}\n{0}\n", "Pairs, May, 2024\n", "Date{0}2024-05-01\n\n"]
)
def test_titles_and_separators_change_nothing(read, header, separator, above):
    content = table(header, form=separator).replace("\n", f"\n{separator}\n", 2)
    assert read(above.format(separator) + content) == PAIRS


def test_pairs_need_no_header(read):
    short = ("hello", "good day")
    assert read(table(PAIRS[0], [short, *PAIRS[1:]], "tsv"), "tsv") == [PAIRS[0], short, *PAIRS[1:]]
    assert read("\n".join(map(json.dumps, PAIRS)), "jsonl") == PAIRS


def test_one_column_needs_no_quotes(read):
    assert read('text\nYes, I do.\n"No,\nnever."\n') == [("Yes, I do.",), ("No,\nnever.",)]


def test_a_passage_of_several_lines_between_tabs_is_refused(read):
    with pytest.raises(OnnxqError, match="line 3 ends inside quotes"):
        read(table(["query", "passage"], [("who", "Nobody\nknows.")], "tsv"), "tsv")


@pytest.mark.parametrize("form", ["tsv", "txt"])
def test_the_header_of_mrpc_is_no_sample(read, form):
    header = ["Quality", "#1 ID", "#2 ID", "#1 String", "#2 String"]
    assert read(table(header, [(1, 702, 703, *pair) for pair in PAIRS], form), form) == PAIRS


def test_a_short_first_row_is_no_header(read):
    content = "Great film\tgood\nI left half way\tbad\nWe all loved it\tgood\nYes sir\tgood\n"
    assert len(read(content, "tsv")) == 4
    play = "ANN\tHello\nBO\tGood day to you\nANN\tIt is late\n"
    assert "".join(line for (line,) in read(play, "txt", "running")) == play


@pytest.mark.parametrize("form", ["csv", "jsonl"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("document", "a_1"),
        ("sentence", 7),
        ("question", 12),
        ("query", ""),
        ("query", "NO_QUERY"),
    ],
)
def test_a_usual_name_over_no_words_is_not_half_of_a_pair(read, name, value, form, caplog):
    content = table([name, "text"], [(value, text) for _, text in PAIRS], form)
    assert read(content, form) == [(text,) for _, text in PAIRS]
    assert f"not from '{name}'" in caplog.text


@pytest.mark.parametrize("use", ["pairs", "apart", "joined", "running"])
@pytest.mark.parametrize("name", ["text", "content"])
def test_lists_and_objects_beside_a_text_are_not_read(read, name, use):
    rows = [(text, {"source": "the open web"}, ["MIT or BSD", "GPL"]) for _, text in PAIRS]
    content = table([name, "meta", "licenses"], rows, "jsonl")
    assert read(content, "jsonl", use) == [row[:1] for row in rows]


def test_json_may_have_nan_for_a_blank(read):
    assert read(table(["text"], [("1984",), (float("nan"),)], "jsonl"), "jsonl") == [("1984",)]


def test_a_language_model_reads_no_part_twice(read):
    rows = [(a, b, f"Q: {a} A: {b}") for a, b in PAIRS]
    content = table(["question", "context", "text"], rows)
    assert read(content, use="running") == [row[2:] for row in rows]


def test_text_and_text_pair_always_choose(read):
    assert read(table(["query", "text", "text_pair"], [("why so", *x) for x in PAIRS])) == PAIRS
    content = table(["text", "title", "summary"], [(b, a, a) for a, b in PAIRS])
    assert read(content, use="pairs") == [(text,) for _, text in PAIRS]


def test_text_without_spaces_is_text(read):
    pairs = [("猫是什么", "猫是一种小型的哺乳动物。"), ("北京在哪里", "北京位于中国的北部。")]
    assert read(table(["问题", "段落"], pairs)) == pairs


@pytest.mark.parametrize("name", ["positive", "very positive"])
def test_a_class_is_not_half_of_a_pair(read, name):
    rows = [(text, name) for _, text in PAIRS]
    assert read(table(["review", "sentiment"], rows)) == [(text,) for text, _ in rows]


def test_a_text_beside_text_is_a_pair_only_to_a_reranker(read, caplog):
    content = table(["search", "text"])
    assert read(content, use="pairs") == PAIRS and "not from" not in caplog.text
    assert read(content) == [(text,) for _, text in PAIRS]
    assert "read from 'text', and not from 'search'" in caplog.text


def test_three_texts_are_no_pair(read):
    rows = [(*pair, f"It is not on page {n}.") for n, pair in enumerate(PAIRS)]
    content = table(["anchor", "positive", "negative"], rows)
    with pytest.raises(OnnxqError, match="columns 'anchor', 'positive', 'negative', but"):
        read(content)
    assert read(content, use="running") == rows


def test_a_list_of_passages_is_not_dropped(read):
    with pytest.raises(OnnxqError, match=r"line 1 has no text.*query, pos"):
        read(table(["query", "pos"], [(a, [b]) for a, b in PAIRS], "jsonl"), "jsonl")


def test_an_embedder_reads_each_text_once_and_alone(read):
    content = table(["query", "passage"], [("who", "Nobody."), ("who", "Ibsen.")])
    assert read(content, use="apart") == [("who",), ("Nobody.",), ("Ibsen.",)]


@pytest.mark.parametrize(
    ("output", "use"),
    [
        ("float[N,1] logits", "pairs"),
        ("float[N,L] start_logits", "pairs"),
        ("float[N,3] logits", "joined"),
        ("float[N,L,8] last_hidden_state", "apart"),
    ],
)
def test_the_outputs_tell_how_texts_are_taken(output, use):
    model = parsed(f"g (int64[N,L] x) => ({output}) {{ {output.split()[1]} = Cast<to=1>(x) }}")
    assert text_use(from_proto(model)) == use


def test_a_pair_has_its_types_and_loses_from_the_longer_text(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "b"]
    BertWordPieceTokenizer({x: n for n, x in enumerate(words)}).save(str(tmp_path / "t.json"))
    (data := tmp_path / "a.csv").write_text("query,passage\na a,b b b b b b\na,\n")
    [batch] = read_all(data, *INPUTS, tokenizer=tmp_path / "t.json", max_length=8, batch_size=2)
    assert batch.feed["input_ids"].tolist() == [[2, 4, 4, 3, 5, 5, 5, 3], [2, 4, 3, 0, 0, 0, 0, 0]]
    assert batch.feed["token_type_ids"].tolist() == [[0] * 4 + [1] * 4, [0] * 8]


@pytest.mark.hub
def test_pairs_are_tokenized_as_transformers_does(tmp_path):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(name)
    (data := tmp_path / "a.csv").write_text(table(["query", "passage"]))
    for length in (8, 15, 64):
        batches = read_all(data, *INPUTS, tokenizer=name, max_length=length, batch_size=3)
        wanted = tokenizer(PAIRS, truncation=True, max_length=length, padding=True)
        assert {x.name: joined(batches, x.name).tolist() for x in INPUTS} == dict(wanted)


@pytest.mark.parametrize("use", ["joined", "running"])
@pytest.mark.parametrize("form", ["csv", "tsv", "jsonl"])
def test_empty_texts_are_passed_over(read, form, use):
    rows = [("", 0), ("good", 1), (" ", 0), (None, 1), ("bad", 0)]
    assert read(table(["text", "label"], rows, form), form, use) == [("good",), ("bad",)]


@pytest.mark.parametrize("place", [0, 3, 5, 6])
@pytest.mark.parametrize(
    "line", ["Each record has an id, text, category, and a date.", "text, label", "text,label"]
)
def test_prose_is_no_table(read, line, place):
    lines = ["It rains.", "Well, yes.", "So it goes.", "One, two, three.", "Stop.", "No, never."]
    lines.insert(place, line)
    assert read("\n".join(lines), "txt") == [(line,) for line in lines]


@pytest.mark.parametrize(
    "text", ["\tpass\n\treturn\n\tbreak\n", "Ann\tGood day\nBo\tHello\nAnn\tBye\n"]
)
def test_tabs_alone_make_no_table(read, text):
    assert "".join(line for (line,) in read(text, "txt", "running")) == text


def test_a_txt_may_be_a_table_under_a_title(read):
    assert read("My pairs\n\n" + table(["query", "passage"]), "txt") == PAIRS


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("txt", CODE),
        ("txt", CODE.replace("\n", "\r\n")),
        ("jsonl", table(["text"], [(CODE[:10],), (CODE[10:],)], "jsonl")),
        ("csv", table(["id", "text"], [(1, CODE[:9]), (2, CODE[10:])])),
    ],
)
def test_a_language_model_reads_code_as_its_tokenizer_reads_the_file(
    read, tmp_path, suffix, content
):
    backend = ByteLevelBPETokenizer()
    backend.train_from_iterator([CODE] * 4, show_progress=False)
    backend.save(str(tmp_path / "t.json"))
    tokenizer = load_tokenizer(tmp_path / "t.json", INPUTS[0])
    texts = (text for row in read(content, suffix, "running") for text in row)
    [(window, _)] = windows_of(texts, tokenizer, 128, 1, may_shorten=False)
    assert window[0].tolist() == backend.encode(CODE).ids
