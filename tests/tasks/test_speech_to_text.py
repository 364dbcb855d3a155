"""Judging transcripts by their words, and recognizing a CTC model."""

import json

import numpy as np
import onnx
import pytest
from fixtures.judged import judged
from fixtures.sound import TOKENS, save_recognizer, saved, spoken

import onnxq
from onnxq.data.batches import Batch
from onnxq.tasks.probe import Run
from onnxq.tasks.speech_to_text import SpeechToText, Transcript, words_of

TASK = SpeechToText("text")
SAID = [
    "all a ball",
    "a la la",
    "a a b all",
    "ball ball",
    "la a",
    "all all a",
    "a lab",
    "la all",
] * 2


def agreement(expected, actual):
    return 100 * TASK.agreement(
        TASK.tally(*([*map(Transcript, x)] for x in (expected, actual))).sum(0)
    )


@pytest.fixture
def model(tmp_path):
    return save_recognizer(tmp_path / "model/m.onnx")


@pytest.fixture
def table(tmp_path):
    for number, text in enumerate(SAID):
        saved(tmp_path / f"clips/{number}.wav", spoken(text))
    rows = "".join(f"clips/{number}.wav,{text.capitalize()}.\n" for number, text in enumerate(SAID))
    (tmp_path / "t.csv").write_text(f"file,text\n{rows}")
    return tmp_path / "t.csv"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (" Don\u2019t STOP—now, well-read “man”!\n", "dont stop now well read man"),
        ("Cafe\u0301 Straße", "café strasse"),
        ("我用ＧＰＵ。すし", "我 用 gpu す し"),
        ("ไทย", "ไ ท ย"),
        ("नमस्ते दुनिया। 한국어 말", "नमस्ते दुनिया 한국어 말"),
        ("...", ""),
    ],
)
def test_words(text, words):
    assert words_of(text) == words.split()


@pytest.mark.parametrize(
    ("expected", "actual", "percent"),
    [
        (["One, two."], ["one two"], 100),
        (["a b c d e f g h i", "x"], ["a b c d e f g h i", "y"], 90),
        (["a b c d", "a b c d"], ["a c d", "a b b c d"], 75),
        (["a b c d", ""], ["a b c d", "thanks"], 75),
        (["a b"], [""], 0),
        (["a"], ["no no no no"], 0),
        ([""], ["thanks"], 0),
        ([""], ["."], np.nan),
    ],
)
def test_agreement_pools_the_word_errors(expected, actual, percent):
    assert agreement(expected, actual) == pytest.approx(percent, nan_ok=True)


def test_generated_texts_are_scored_against_labels():
    answers = TASK.decode(Run(Batch({}, 2), {"text": np.array([" A b c.", "d e"], object)}))
    meter = TASK.label_meter("m")
    meter.add(answers, answers, np.array([3, 4]))
    assert meter.result() == {}
    meter.add(answers, answers, np.array(["a b x", "d"]))
    assert meter.result() == {"wer": 50}


def test_a_ctc_model_is_converted_and_scored_on_clips(model, table, tmp_path):
    result = onnxq.convert(model, precision="int8", data=tmp_path / "clips")
    assert (result.to_dict()["task"], result.to_dict()["agreement"]) == ("speech-to-text", 100)
    result.save(tmp_path / "int8.onnx")
    scores = onnxq.eval(model, tmp_path / "int8.onnx", data=table).models
    assert [(score.wer, score.verdict) for score in scores] == [(0, "good")] * 2


def test_a_model_that_mishears_is_broken(model, table, tmp_path):
    deaf = save_recognizer(tmp_path / "deaf.onnx", heard_as=(0, 1, 2, 3, 3))
    score, words = judged(model, deaf, table), " ".join(SAID).split()
    wrong = 100 * sum("l" in word for word in words) / len(words)
    assert (score.metrics["wer"], score.agreement) == pytest.approx((wrong, 100 - wrong))
    assert score.verdict == "broken"
    assert (score.changes[0].expected, score.changes[0].actual) == ("ALL A BALL", "ABB A BABB")


def test_compare_reads_a_table_of_clips(model, table):
    deaf = save_recognizer(model.with_name("deaf.onnx"), heard_as=(0, 1, 2, 3, 3))
    found = onnxq.compare(model, deaf, data=table).to_dict()
    assert (found["task"], found["verdict"]) == ("speech-to-text", "broken")


def test_max_drop_goes_by_the_transcripts(model, table):
    assert onnxq.convert(model, precision="int8", data=table, max_drop=1).budget.drop == 0


def test_the_vocabulary_may_be_a_tokenizer_or_be_stored(model, table):
    vocabulary = model.with_name("vocab.json")
    ids, tokenizer = json.loads(vocabulary.read_text()), model.with_name("tokenizer.json")
    vocabulary.unlink()
    tokenizer.write_text(json.dumps({"model": {"vocab": ids}}))
    assert judged(model, model, table).metrics == {"wer": 0}
    tokenizer.unlink()
    proto = onnx.load(model)
    onnx.helper.set_model_props(proto, {"onnxq.vocabulary": json.dumps(ids)})
    onnx.save(proto, model)
    assert judged(model, model, table).metrics == {"wer": 0}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps({x: i for i, x in enumerate([*TOKENS, "C"])}), r"needs.*vocab\.json"),
        ('{"eng": {"A": 1}}', r"vocab\.json is no vocabulary"),
        ("{", r"vocab\.json is not JSON"),
    ],
)
def test_an_unfit_vocabulary_is_an_error_only_if_the_task_is_named(model, table, content, message):
    model.with_name("vocab.json").write_text(content)
    assert judged(model, model, table).task != "speech-to-text"
    with pytest.raises(onnxq.OnnxqError, match=message):
        judged(model, model, table, task="speech-to-text")


@pytest.mark.parametrize(
    ("text", "lead", "is_good"),
    [("a lab all la", 9, False), ("a lab all la", 1.5, True), ("ball la " * 40, 9, True)],
    ids=["sure", "unsure", "a loop"],
)
def test_a_clip_that_the_original_garbles_is_not_held_against_the_other(text, lead, is_good):
    def heard(words, lead=9):
        return Transcript.of(words, lead * np.eye(5)[np.arange(2 * len(words.split())) % 5])

    clear = [*map(heard, SAID)]
    totals = TASK.tally([*clear, heard(text, lead)], [*clear, heard("b b b b b b")]).sum(0)
    assert 100 * TASK.agreement(totals) < 90
    assert (100 * TASK.quality(totals) >= TASK.good) == is_good
