"""The shared checkers' judgement of their own hard and field graphs, and of our awkward ones."""

import re
import sys
from importlib import import_module
from itertools import product

import pytest
from graphs.awkward_graphs import CASES

from onnxq import OnnxqError

PRECISIONS = ("fp16", "int8", "fp8")
# The awkward graphs that fall short of the checker's bar, each with what the checker says.
SHORT = {
    # Its only layer stays float32, for the mask.
    ("mask_inside_bias", "fp16"): "only 0% of the weighted layers are fp16",
    # An integer Conv rounds its result with one scale, which this result suits badly.
    ("old_softmax", "int8"): "13.0 dB in a default session, under 20",
    # Samples are not followed into SequenceMap, so only its weight is rounded.
    ("sequence_map", "fp8"): "only 0% of the weighted layers are fp8",
}
# Those whose layer computes in float32 to keep the signal, which the checker counts against it.
SPARED = [
    *product(("masked_logits_after_conv", "offset_output"), ("fp16", "int8")),
    ("uneven_outputs", "int8"),
]
# Another CPU sums in another order.
_SLACK_DB = 0.5


@pytest.fixture(scope="module")
def check(shared):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(shared / "hard_graphs")
        patch.setattr(sys, "dont_write_bytecode", True)
        yield import_module("check")


def complaint(check, case, precision, judge=None):
    try:
        (judge or check.judge)(case, precision, check.convert_with_onnxq)
    except (check.Failure, OnnxqError) as failure:
        return str(failure)
    return None


def words_and_decibels(text):
    figure = re.match(r"-?[\d.]+(?= dB)", text)
    return (text[figure.end() :], float(figure[0])) if figure else (text, None)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_every_hard_graph_passes(check, precision):
    cases = import_module("hard_graphs").CASES
    complaints = {name: complaint(check, make(), precision) for name, make in cases.items()}
    assert complaints and complaints == dict.fromkeys(cases)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_every_field_graph_passes(check, precision):
    cases, judge = import_module("field_graphs").CASES, import_module("check_field").judge
    complaints = {name: complaint(check, make(), precision, judge) for name, make in cases.items()}
    assert complaints and complaints == dict.fromkeys(cases)


@pytest.mark.parametrize(
    ("name", "precision"), [x for x in product(CASES, PRECISIONS) if x not in [*SHORT, *SPARED]]
)
def test_an_awkward_graph_passes(check, name, precision):
    assert complaint(check, CASES[name](), precision) is None


@pytest.mark.parametrize(("name", "precision"), SPARED)
def test_a_spared_layer_keeps_the_signal(check, name, precision):
    case = CASES[name]()
    model = check.converted(case, precision, check.convert_with_onnxq)
    assert check.narrow_share(model, precision) == 0
    expected, actual = (check.run(x, case.feeds) for x in (case.model, model))
    assert check.worst_sqnr(expected, actual) > check.MIN_SQNR_DB[precision]


@pytest.mark.parametrize(("name", "precision"), SHORT)
def test_a_listed_graph_falls_short_just_as_listed(check, name, precision):
    found = complaint(check, CASES[name](), precision)
    assert found, "It passes now, so take it off the list."
    words, decibels = words_and_decibels(SHORT[name, precision])
    assert words_and_decibels(found) == (words, pytest.approx(decibels, abs=_SLACK_DB))
