"""Each rule that keeps a node in float32, beside a like graph on which it must not fire."""

import numpy as np
import pytest
from graphs.judging import parsed

import onnxq
from onnxq.conversion.steps import signal

FEEDS = [{"x": x} for x in np.random.default_rng(0).uniform(1, 2, (8, 4, 8)).astype(np.float32)]
EYE = np.eye(8, dtype=np.float32)


@pytest.fixture
def offsets_ignored(monkeypatch):
    """For graphs whose output moves so little about its mean that this would keep them too."""
    monkeypatch.setattr(signal, "_LEAST_HALF_DB", 0)


def graph(nodes, **constants):
    """`nodes` make y from h, which lies between 1 and 2. A node has the name of its result."""
    arrays = {k: np.float32(v) if isinstance(v, float) else v for k, v in constants.items()}
    text = f"g (float[N,8] x) => (float[A,B] y) {{ first = MatMul(x, eye) h = Abs(first) {nodes} }}"
    model = parsed(text, 18, eye=EYE, **{name: np.asarray(a) for name, a in arrays.items()})
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def convert(model, precision="fp16", **flags):
    return onnxq.convert(model, precision=precision, **{"data": FEEDS} | flags)


def kept(model, why="", **flags):
    """Return the nodes that stay float32. Each must give `why` as its reason."""
    reasons = convert(model, **flags).to_dict()["float32_nodes"]
    assert {name: reason for name, reason in reasons.items() if why not in reason} == {}
    return " ".join(sorted(reasons))


@pytest.mark.parametrize(("factor", "nodes"), [(2e4, "back big"), (1.6e4, "")])
def test_a_tensor_needs_room_to_double(factor, nodes):
    model = graph("big = Mul(h, k) back = Sqrt(big) y = Neg(back)", k=factor)
    assert kept(model, "too high for fp16") == nodes


@pytest.mark.parametrize(
    ("growing", "near"),
    [
        ("Mul(a, a)", 40.0),
        ("Pow(a, two)", 40.0),
        ("CumSum(a, axis)", 500.0),
        ("ReduceSumSquare(a)", 8.0),
    ],
)
def test_a_square_or_a_sum_needs_far_more_room(growing, near, offsets_ignored):
    nodes = f"a = Mul(h, k) big = {growing} back = Sqrt(big) y = Neg(back)"
    constants = {"two": 2.0, "axis": np.int64(1)}
    assert kept(graph(nodes, k=near, **constants), "too high") == "back big"
    assert kept(graph(nodes, k=near / 4, **constants)) == ""


@pytest.mark.parametrize(("bound", "nodes"), [(7e4, "y"), (6e4, "")])
def test_a_constant_needs_no_room(bound, nodes):
    assert kept(graph("y = Min(h, k)", k=bound), "values reach 7e+04") == nodes


@pytest.mark.parametrize(("factor", "nodes"), [(1e-3, "back small"), (1e-2, "")])
def test_a_tensor_may_not_underflow(factor, nodes):
    model = graph(
        "a = Mul(h, k) small = Mul(a, a) back = Mul(small, m) y = Neg(back)", k=factor, m=1e4
    )
    assert kept(model, "would underflow fp16") == nodes


@pytest.mark.parametrize(("node", "nodes"), [("Sub(b, h)", "y"), ("Gemm(h, eye, b)", "")])
def test_a_tiny_constant_counts_unless_it_is_a_bias(node, nodes):
    model = graph(f"y = {node}", b=np.full(8, 1e-6, np.float32))
    assert kept(model, "values of 1e-06 would underflow") == nodes


def test_bf16_has_the_range_of_float32():
    model = graph("big = Mul(h, k) y = Sqrt(big)", k=1e6)
    assert kept(model, "too high") == "big y"
    assert kept(model, precision="bf16") == ""


@pytest.mark.parametrize(("op_type", "nodes"), [("Exp", "e n"), ("Tanh", "")])
def test_a_growing_node_that_no_sample_reaches_is_not_trusted(op_type, nodes):
    model = graph(
        f"""none = Slice(h, zero, zero) e = {op_type}(none) n = Neg(e)
            y = Concat <axis = 0> (h, n)""",
        zero=np.int64([0]),
    )
    assert kept(model, "no sample showed that it fits") == nodes


@pytest.mark.parametrize(("low", "nodes"), [(-1e9, "masked soft"), (-1e4, "")])
def test_a_mask_that_hides_nothing_in_the_samples_is_followed_to_its_softmax(low, nodes):
    model = graph(
        """hidden = Less(h, zero) mask = Where(hidden, low, zero) masked = Add(h, mask)
           soft = Softmax(masked) y = Neg(soft)""",
        zero=0.0,
        low=low,
    )
    reasons = convert(model).to_dict()["float32_nodes"]
    assert ("too high" in reasons.pop("mask", "")) == bool(nodes)
    assert reasons == dict.fromkeys(nodes.split(), "a mask is too low for fp16")


@pytest.mark.parametrize("guard", ["Add", "Max"])
@pytest.mark.parametrize(("epsilon", "nodes"), [(1e-8, "ratio root"), (1e-3, "")])
def test_an_epsilon_is_followed_to_its_division(guard, epsilon, nodes):
    model = graph(
        f"safe = {guard}(h, eps) root = Sqrt(safe) ratio = Div(h, root) y = Neg(ratio)", eps=epsilon
    )
    reasons = convert(model).to_dict()["float32_nodes"]
    assert ("underflow" in reasons.pop("safe", "")) == bool(nodes)
    assert reasons == dict.fromkeys(nodes.split(), "an epsilon would underflow fp16")


@pytest.mark.parametrize(
    ("reader", "nodes"),
    [
        ("Log(faint)", "faint read"),
        ("Sqrt(faint)", "faint read"),
        ("Pow(faint, half)", "faint read"),
        ("Div(faint, faint)", "faint read"),
        ("Div(faint, h)", ""),
        ("Pow(faint, more)", ""),
        ("Log(h)", ""),
    ],
)
def test_the_faintest_values_count_under_a_root_a_logarithm_or_a_division(reader, nodes):
    model = graph(
        f"faint = Mul(h, k) read = {reader} y = Max(read, faint)",
        k=np.float32([1e-4, *[1] * 7]),
        half=0.5,
        more=1.25,
    )
    assert kept(model, "needs values too small") == nodes


@pytest.mark.parametrize(("gain", "nodes"), [(4.5, "log p rest"), (1.5, "")])
def test_a_faint_difference_keeps_the_digits_of_its_operands(gain, nodes, offsets_ignored):
    model = graph(
        "a = Mul(h, k) p = Sigmoid(a) rest = Sub(one, p) log = Log(rest) y = Neg(log)",
        k=np.float32([gain, *[0.1] * 7]),
        one=1.0,
    )
    assert kept(model, "needs values too small") == nodes


@pytest.mark.parametrize(
    ("reader", "nodes"),
    [
        ("whole = Floor(a) y = Neg(whole)", "a h whole"),
        ("whole = Mod <fmod = 1> (a, k) y = Neg(whole)", "a h whole"),
        ("whole = Cast <to = 7> (a) y = Cast <to = 1> (whole)", "a h whole"),
        ("y = Neg(a)", ""),
    ],
)
def test_an_index_is_exact_back_to_the_last_layer(reader, nodes):
    assert kept(graph(f"a = Mul(h, k) {reader}", k=0.3), "index or a position") == nodes


@pytest.mark.parametrize(("factor", "nodes"), [(2000.0, "a h over"), (1000.0, "")])
def test_a_comparison_counts_once_whole_numbers_are_lost(factor, nodes):
    model = graph("a = Mul(h, k) over = Greater(a, k) y = Where(over, x, first)", k=factor)
    assert kept(model, "index or a position") == nodes


@pytest.mark.parametrize("wave", ["Sin", "Cos"])
@pytest.mark.parametrize(("factor", "nodes"), [(10.0, "h phase wave"), (7.0, "")])
def test_a_large_phase_is_exact_back_to_the_last_layer(wave, factor, nodes):
    model = graph(f"phase = Mul(h, k) wave = {wave}(phase) y = Neg(wave)", k=factor)
    assert kept(model, "phase of a wave") == nodes


@pytest.mark.parametrize(("factor", "nodes"), [(10, "phase y"), (7, "")])
def test_a_layer_that_makes_a_large_phase_stays_wide(factor, nodes):
    assert kept(graph("phase = MatMul(h, w) y = Sin(phase)", w=EYE * factor), "phase") == nodes


@pytest.mark.parametrize(
    ("use", "nodes"),
    [
        ("n = Cast <to = 1> (rows) root = Sqrt(n) part = Div(h, root)", "n part root"),
        ("ones = Expand(one, shape) part = Add(h, ones)", ""),
    ],
)
def test_a_size_counts_where_it_becomes_a_value(use, nodes):
    model = graph(
        f"shape = Shape(h) rows = Gather(shape, zero) {use} y = Neg(part)",
        zero=np.int64(0),
        one=1.0,
    )
    assert kept(model, "a tensor's size") == nodes


@pytest.mark.parametrize(
    "removal", ["Sub(moved, k)", "Softmax(moved)", "LayerNormalization(moved, g)"]
)
@pytest.mark.parametrize(("offset", "nodes"), [(100.0, "moved signal"), (5.0, "")])
def test_an_offset_may_not_dwarf_the_signal(removal, offset, nodes):
    model = graph(
        f"moved = Add(h, k) signal = {removal} y = Neg(signal)", k=offset, g=np.ones(8, np.float32)
    )
    assert kept(model, "an offset dwarfs the signal") == nodes


@pytest.mark.parametrize(("reduction", "nodes"), [("add", "y"), ("none", "")])
def test_a_scatter_that_accumulates(reduction, nodes):
    model = graph(
        f'y = ScatterElements <axis = 1, reduction = "{reduction}"> (h, places, h)',
        places=np.tile(np.arange(8), (4, 1)),
    )
    assert kept(model, "accumulates in place") == nodes


@pytest.mark.parametrize(("op_type", "nodes"), [("Celu", "y"), ("Elu", "")])
def test_an_operator_that_takes_no_halves(op_type, nodes):
    assert kept(graph(f"y = {op_type}(h)"), "does not take fp16") == nodes


def test_a_layer_on_the_list_is_reported_wide_with_the_reason():
    layers = convert(graph("y = MatMul(h, w)", w=EYE * 3e4)).to_dict()["layers"]
    assert [layer["precision"] for layer in layers] == ["fp16", "fp32"]
    assert "too high for fp16" in layers[1]["reason"]


def test_the_list_also_holds_for_the_fallback_of_a_quantized_model():
    model = graph("big = Mul(h, k) back = Sqrt(big) y = Neg(back)", k=1e5)
    assert kept(model, "too high", precision="int8_weight", fallback="fp16") == "back big"
    assert kept(model, precision="int8_weight", fallback="fp32") == ""


@pytest.mark.parametrize(
    ("factor", "halves"), [(1e5, "first h y"), (2.0, "back big first h moved y")]
)
def test_a_node_that_only_moves_values_follows_its_input(factor, halves):
    model = graph(
        "big = Mul(h, k) back = Sqrt(big) moved = Transpose(back) y = Neg(moved)", k=factor
    )
    assert sorted(convert(model).plan.half_nodes) == halves.split()
