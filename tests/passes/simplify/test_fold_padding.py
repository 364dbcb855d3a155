import pytest
from fixtures.passes import branch, build, check, check_untouched

from onnxq.passes.simplify.fold_padding import FoldPadding

UNEVEN = [0, 0, 1, 0, 0, 0, 2, 3]


def padded(pad="Pad(x, pads)", conv="Conv", outputs="y", pads=UNEVEN):
    text = f"(float[1,2,5,5] x, float fed) => ({outputs}) {{p = {pad} y = {conv}(p, w)}}"
    return build(text, w=(2, 2, 3, 3), pads=pads, zero=0.0, one=1.0, axes=[2, 3, 0, 1])


@pytest.mark.parametrize(
    ("conv", "total"),
    [
        ("Conv", [1, 0, 2, 3]),
        ("Conv<pads=[1,2,0,1], strides=[2,2]>", [2, 2, 2, 4]),
        ('Conv<auto_pad="VALID">', [1, 0, 2, 3]),
    ],
)
@pytest.mark.parametrize("pad", ["Pad(x, pads)", "Pad(x, pads, zero)"])
def test_adds_to_the_pads_of_the_conv(pad, conv, total):
    model = padded(pad, conv)
    check(FoldPadding(), model, "Conv")
    assert list(model.graph[0].attributes.get_ints("pads")) == total


def test_a_pad_that_is_an_output_stays_for_the_caller():
    model = padded(outputs="y, p")
    check(FoldPadding(), model, "Pad Conv")
    assert model.graph[1].inputs[0].name == "x"


def test_folds_into_a_subgraph():
    text = f"(float[1,2,5] x, bool c) => (y) {{p = Pad(x, pads) y = {branch('t = Conv(p, w)')}}}"
    check(FoldPadding(), build(text, w=(2, 2, 3), pads=[0, 0, 2, 0, 0, 0]), "If Conv Neg")


@pytest.mark.parametrize(
    "case",
    [
        {"pad": 'Pad<mode="reflect">(x, pads)'},
        {"pad": "Pad(x, pads, one)"},
        {"pad": "Pad(x, pads, fed)"},
        {"pad": "Pad(x, pads, zero, axes)"},
        {"pads": [1, 0, 1, 1, 0, 0, 1, 1]},
        {"pads": [0, 0, -1, 0, 0, 0, 1, 1]},
        {"conv": 'Conv<auto_pad="SAME_UPPER">'},
        {"conv": "ConvTranspose"},
    ],
    ids=str,
)
def test_leaves_other_padding(case):
    check_untouched(FoldPadding(), padded(**case))
