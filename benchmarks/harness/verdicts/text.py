"""Published models that take text, and heads that are fitted on them."""

import pickle
import re
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from harness.verdicts.case import Answers, Case, Maker, exported, recall, sentences_in
from harness.verdicts.trained import files_of, save_parts

MINILM, E5 = "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"
_SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_SQUAD = "distilbert/distilbert-base-cased-distilled-squad"
_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_LEVELS = (0.1, 0.2, 0.4, 0.9)
_CANDIDATES = 4


def sst2(path: Path, data: Path) -> Case:
    tables = (data / "text" / name for name in ("sst2_train.tsv", "sst2_dev.tsv"))
    return Case(exported(path, f"hf:{_SST2}"), *tables, 400, (0.2, 0.6, 1.2))


def embedder(name: str) -> Maker:
    """Each sentence comes as two halves that share four words, and each should find the other."""

    def make(path: Path, data: Path) -> Case:
        halves = ((x[: len(x) // 2 + 2], x[len(x) // 2 - 2 :]) for x in _parts(data)[1])
        lines = (" ".join(half) for pair in halves for half in pair)
        (pairs := path.with_suffix(".txt")).write_text("\n".join(lines), "utf-8")
        exported(path, f"hf:{name}")
        return Case(path, data / "text/sst2_train.tsv", pairs, 400, _LEVELS, {}, recall)

    return make


def reranker(path: Path, data: Path) -> Case:
    """The start of a sentence should find its end, among those of the sentences after it."""

    def pairs(sentences: list[list[str]]) -> dict[str, Any]:
        texts = [
            (" ".join(words[:9]), " ".join(other[7:]))
            for i, words in enumerate(sentences[:100])
            for other in sentences[i : i + _CANDIDATES]
        ]
        return _feed(_encoded(_RERANKER, texts, 64))

    def reciprocal_rank(answers: Answers) -> float:
        scores = np.concatenate([x["output"] for _, x in answers]).reshape(-1, _CANDIDATES)
        return 100 * float(np.mean(1 / (1 + np.sum(~(scores[:, 1:] < scores[:, :1]), axis=1))))

    exported(path, f"hf:{_RERANKER}")
    save_parts(path, *map(pairs, _parts(data)))
    return Case(path, *files_of(path), 400, _LEVELS, {}, reciprocal_rank)


def capital_tagger(name: str) -> Maker:
    """A linear head on an uncased encoder, which tells the words that had a capital."""

    def tagged(sentences: list[list[str]]) -> dict[str, Any]:
        rows = _encoded(name, sentences[:200], 48, is_pretokenized=True)
        tags = [
            [-100 if word is None else int(words[word][0].isupper()) for word in row.word_ids]
            for words, row in zip(sentences, rows, strict=False)
        ]
        return _feed(rows) | {"label": np.array(tags)}

    def make(path: Path, data: Path) -> Case:
        if not path.exists():
            first, second = map(tagged, _parts(data))
            tags = first.pop("label")
            _add_heads(path, name, first, tags >= 0, {"y": tags}, [-0.5, 0.5])
            save_parts(path, first, second)
        return Case(path, *files_of(path), 200, _LEVELS)

    return make


def reader(is_published: bool) -> Maker:
    """It is asked for a name or a number, with the words around that as the question."""
    # The fitted one is often wrong, so it takes more questions to tell what it loses.
    name, each = (_SQUAD, 1) if is_published else (MINILM, 9)

    def make(path: Path, data: Path) -> Case:
        if not path.exists():
            first, second = (_questions(name, x, each) for x in _parts(data))
            if is_published:
                exported(path, f"hf:{name}")
            else:
                flags = np.arange(80) == first["label"].T[..., None]
                ends = dict(zip(("start_logits", "end_logits"), flags, strict=True))
                _add_heads(path, name, first, first["attention_mask"] > 0, ends, [1.0])
            save_parts(path, first, second)
        return Case(path, *files_of(path), 512, _LEVELS)

    return make


def language_model(name: str, *, has_cache: bool) -> Maker:
    def make(path: Path, data: Path) -> Case:
        texts = [data / f"text/wikitext2_{part}.txt" for part in ("valid", "test")]
        if has_cache:
            path = exported(path.with_suffix(""), f"hf:{name}", cache=True)
            return Case(path, *texts, 24, (0.03, 0.08, 0.4), {"max_length": 96}, None, 16, False)
        for text, file in zip(texts, files_of(path), strict=True):
            [row] = _encoded(name, [text.read_text("utf-8")], 32 * 64)
            ids = np.reshape(row.ids, (32, 64))
            file.write_bytes(pickle.dumps({"input_ids": ids, "attention_mask": np.ones_like(ids)}))
        exported(path, f"hf:{name}")
        return Case(path, *files_of(path), 32, (0.05, 0.1, 0.2, 0.5), calibration_samples=16)

    return make


def _parts(data: Path) -> list[list[list[str]]]:
    """Return sentences to calibrate and fit on, and others to score on."""
    return [sentences_in(data / f"text/wikitext2_{part}.txt") for part in ("valid", "test")]


def _encoded(name: str, texts: list[Any], length: int, **options: bool) -> list[Any]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(name)
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length)
    return tokenizer.encode_batch(texts, **options)


def _feed(rows: list[Any]) -> dict[str, Any]:
    return {name: np.array([getattr(row, key) for row in rows]) for name, key in _FIELDS.items()}


def _questions(name: str, sentences: list[list[str]], each: int) -> dict[str, Any]:
    """Ask at most so many about each sentence."""
    texts, places = [], []
    for words in sentences:
        is_asked = [bool(re.fullmatch(r"[A-Z][a-z]+|\d+", word)) for word in words]
        lone = (
            i for i in range(4, len(words) - 2) if is_asked[i - 1 : i + 2] == [False, True, False]
        )
        for place in islice(lone, each):
            question = [*words[place - 3 : place], "what", *words[place + 1 : place + 3], "?"]
            texts.append((question, words))
            places.append(place)
    rows = _encoded(name, texts, 80, is_pretokenized=True)
    spans = [
        [
            i
            for i, x in enumerate(zip(row.sequence_ids, row.word_ids, strict=True))
            if x == (1, place)
        ]
        for row, place in zip(rows, places, strict=True)
    ]
    return _feed(rows) | {"label": np.array([(span[0], span[-1]) for span in spans])}


def _add_heads(
    path: Path,
    name: str,
    feed: dict[str, Any],
    real: Any,
    flags: dict[str, Any],
    signs: list[float],
) -> None:
    """Fit a logistic regression on an encoder's tokens for each output, and save them as one."""
    from sklearn.linear_model import LogisticRegression

    encoder = exported(path.with_stem(name.rpartition("/")[2]), f"hf:{name}")
    inputs = {key: feed[key] for key in _FIELDS}
    [states] = ort.InferenceSession(encoder).run(["last_hidden_state"], inputs)
    model = onnx.load(encoder)
    graph, width = model.graph, [len(signs)] * (len(signs) > 1)
    del graph.output[:], model.metadata_props[:]
    for output, wanted in flags.items():
        head = LogisticRegression(max_iter=300).fit(states[real], wanted[real])
        parts = {"w": (head.coef_.T * signs).reshape(-1, *width), "b": head.intercept_ * signs}
        graph.initializer.extend(
            numpy_helper.from_array(np.float32(x), output + k) for k, x in parts.items()
        )
        graph.node.append(
            helper.make_node("MatMul", ["last_hidden_state", f"{output}w"], [f"{output}p"])
        )
        graph.node.append(helper.make_node("Add", [f"{output}p", f"{output}b"], [output]))
        graph.output.append(helper.make_tensor_value_info(output, 1, ["batch", "length", *width]))
    onnx.save(model, path)
