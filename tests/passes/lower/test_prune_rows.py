import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.passes.lower.prune_rows import PruneRows

BLOCK = "n = LayerNormalization(x, gain) p = MatMul(n, w) h = Add(p, x)"
FIRST = "y = Gather<axis=1>(h, first)"


def graph(nodes, outputs="y"):
    numbers = {"first": 0, "second": 1, "last": -1, "zero": [0], "one": [1], "back": [-1]}
    text = f"(float[N,5,4] x) => ({outputs}) {{{nodes}}}"
    return build(text, 23, w=(4, 4), gain=(4,), places=(5, 4), end=[2**63 - 1], **numbers)


@pytest.mark.parametrize(
    "reader",
    [
        "Gather<axis=1>(h, first)",
        "Gather<axis=-2>(h, last)",
        "Slice(h, zero, one, one)",
        "Slice(h, back, end, one, one)",
    ],
)
def test_a_block_computes_the_one_row_that_is_read(reader):
    model = graph(f"{BLOCK} y = {reader}")
    expected = f"Slice LayerNormalization MatMul Add {reader.partition('<')[0].partition('(')[0]}"
    check(PruneRows(), model, expected, settles=False)
    assert model.graph[2].outputs[0].shape[1] == 1


def test_a_constant_with_rows_is_cut_too():
    model = graph(f"p = MatMul(x, w) h = Add(p, places) {FIRST}")
    check(PruneRows(), model, "Slice MatMul Slice Add Gather", settles=False)


def test_attention_keeps_every_key():
    heads = "q_num_heads=2, kv_num_heads=2"
    model = graph(f"q = MatMul(x, w) k = MatMul(x, w) h = Attention<{heads}>(q, k, x) {FIRST}")
    check(PruneRows(), model, "Slice MatMul MatMul Attention Gather", settles=False)
    assert [node.outputs[0].shape[1] for node in model.graph[1:3]] == [1, 5]


@pytest.mark.parametrize(
    "case",
    [
        (f"{BLOCK} {FIRST}", "y, h"),
        (f"{BLOCK} y = Gather<axis=1>(h, second)",),
        (f"{BLOCK} y = Gather<axis=2>(h, first)",),
        (f"{BLOCK} {FIRST} z = Gather<axis=1>(h, last)", "y, z"),
        (f"p = MatMul(x, w) h = Softmax<axis=1>(p) {FIRST}",),
        (f"p = MatMul(x, w) h = LayerNormalization<axis=1>(p, places) {FIRST}",),
        (f"h = Relu(x) {FIRST}",),
    ],
    ids=str,
)
def test_leaves_rows_that_are_needed_or_cheap(case):
    check_untouched(PruneRows(), graph(*case))
