"""The operators that do not come from onnx2pytorch, against ONNX Runtime, and the refusals."""

import numpy as np
import pytest
from finetuning.fixtures import proto
from fixtures.passes import branch, build, feeds, run

import onnxq

pytestmark = pytest.mark.hub


def assert_like_the_runtime(text, opset=21, **constants):
    import torch

    from onnxq.finetuning.network.network import Network, Run
    from onnxq.finetuning.ranks import Ranks
    from onnxq.finetuning.schedule import Phase

    model = build(text, opset, **constants)
    network = Network(model, Ranks())
    for feed in feeds(model):
        [outputs] = network([Run({name: torch.tensor(x) for name, x in feed.items()})], Phase())
        for got, want in zip(outputs, run(model, feed), strict=True):
            np.testing.assert_allclose(
                got.detach().numpy(), want, 1e-4, 1e-4, strict=True, err_msg=text
            )


def test_reshapes_and_joins():
    text = "(float[2,3,4] x) => (y) {{r = Reshape{}(x, to) y = Concat<axis=-1>(r, r)}}"
    for to in ([6, 4], [0, -1], [-1, 0, 2], [24]):
        assert_like_the_runtime(text.format(""), to=np.array(to))
    assert_like_the_runtime(text.format("<allowzero=1>"), to=np.array([1, 24]))


@pytest.mark.parametrize(
    ("body", "stacks"),
    [
        ("y = Reshape(x, row)", True),
        ("y = Concat<axis=1>(token, x)", True),
        ("y = Resize(x, , , sizes)", True),
        # The batch comes second here, so growing the first axis would mix the samples.
        ("t = Transpose<perm=[1,0,2]>(x) r = Reshape(t, turned) y = Softmax<axis=0>(r)", False),
    ],
)
def test_a_fixed_batch_of_one_is_stacked_where_that_gives_the_same(body, stacks):
    import torch

    from onnxq.finetuning.network.checks import can_stack
    from onnxq.finetuning.network.network import Network, Run
    from onnxq.finetuning.ranks import Ranks

    targets = {"row": [1, 12], "sizes": [1, 3, 8], "turned": [3, 1, 4]}
    constants = {name: np.array(x) for name, x in targets.items()} | {"token": (1, 1, 4)}
    used = {name: x for name, x in constants.items() if name in body}
    network = Network(build(f"(float[1,3,4] x) => (y) {{{body}}}", 21, **used), Ranks())
    rows = torch.tensor(np.random.default_rng(0).normal(size=(3, 3, 4)), dtype=torch.float32)
    singles = [Run({"x": row[None]}) for row in rows]
    assert can_stack(network, singles, [Run({"x": rows}, 3)]) == stacks


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_random_convolutions(op):
    rng = np.random.default_rng(0)

    def some(low, high, count):
        return rng.integers(low, high + 1, count).tolist()

    for _ in range(40):
        rank, groups = int(rng.integers(1, 4)), int(rng.choice([1, 2, 4]))
        sizes, kernel, strides = some(6, 8, rank), some(2, 3, rank), some(1, 2, rank)
        padding = rng.choice(["pads", "SAME_UPPER", "SAME_LOWER", "VALID", "output_shape"])
        attributes = f"group={groups}, strides={strides}"
        if padding == "pads":
            attributes += f", pads={some(0, 2, 2 * rank)}, dilations={some(1, 2, rank)}"
        elif padding != "output_shape":
            attributes += f', auto_pad="{padding}"'
        elif op == "ConvTranspose":
            attributes += f", output_shape={np.multiply(sizes, strides).tolist()}"
        if op == "ConvTranspose" and padding == "pads":
            attributes += f", output_padding={[int(rng.integers(step)) for step in strides]}"
        text = f"(float{[2, 4, *sizes]} x) => (y) {{y = {op} <{attributes}> (x, w, b)}}"
        assert_like_the_runtime(text, w=(4, 4 // groups, *kernel), b=(4,))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_in_every_mode(mode):
    for places in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"):
        resize = f'Resize <mode="{mode}", coordinate_transformation_mode="{places}">'
        start = "(float[2,3,5,8] x) => (y)"
        assert_like_the_runtime(f"{start} {{y = {resize} (x, , s)}}", s=[1, 1, 2.5, 0.6])
        assert_like_the_runtime(f"{start} {{y = {resize} (x, , , s)}}", s=[2, 3, 7, 3])


CASES = {
    "upsample": ('y = Upsample <mode="linear"> (x, s)', 9, {"s": [1.0, 1, 2, 3]}),
    "upsample_by_attribute": ("y = Upsample <scales=[1.0,1.0,2.0,2.0]> (x)", 7, {}),
    "resize_some_axes": ('y = Resize <mode="linear", axes=[3]> (x, , , s)', 19, {"s": [9]}),
    "gather": ("y = Gather <axis=-2> (x, i)", 21, {"i": [[0, -1], [2, 2]]}),
    "gather_one": ("y = Gather <axis=1> (x, i)", 21, {"i": -1}),
    "gemm": (
        "f = Flatten(x) y = Gemm <alpha=0.5, beta=2.0, transA=1, transB=1> (f, w, b)",
        21,
        {"w": (4, 2), "b": (60, 1)},
    ),
    "batch_norm": (
        "y = BatchNormalization <epsilon=0.1> (x, s, b, m, v)",
        21,
        {"s": (3,), "b": (3,), "m": (3,), "v": [0.5, 1, 2]},
    ),
    "instance_norm": ("y = InstanceNormalization(x, s, b)", 21, {"s": (3,), "b": (3,)}),
    "if": (f"y = {branch('t = MatMul(x, w)')}", 21, {"w": (5, 5)}),
    "loop": (
        """z, y = Loop(n, , x) <body = b (int64 i, bool go, float[2,3,4,5] s) => (on, t, r) {
            on = Less(i, one) t = MatMul(s, w) r = Tanh(t)}>""",
        21,
        {"n": 4, "one": 1, "w": (5, 5)},
    ),
    "scan": (
        """z, y = Scan(h, x) <num_scan_inputs=1, scan_input_axes=[2], scan_input_directions=[1],
            scan_output_axes=[1], body = b (float[5] s, float[2,3,5] p) => (t, r) {
            t = Tanh(s) r = Mul(p, t)}>""",
        21,
        {"h": (5,)},
    ),
    "lstm_with_spelled_out_activations": (
        """r = Reshape(x, s)
        y = LSTM <hidden_size=2, activations=["Sigmoid","Tanh","Tanh"]> (r, w, u)""",
        21,
        {"s": [6, 4, 5], "w": (1, 8, 5), "u": (1, 8, 2)},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_other_operators(case):
    nodes, opset, constants = CASES[case]
    assert_like_the_runtime(f"(float[2,3,4,5] x, bool c) => (y) {{{nodes}}}", opset, **constants)


def finetune(nodes, data=None, output="float[N,?] y", **constants):
    model = proto(
        f"(float[N,8] x) => ({output}) {{p = MatMul(x, w) {nodes}}}", w=(8, 8), **constants
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    data = data or {"x": np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)}
    return onnxq.finetune(model, precision="int8", data=data, steps=1)


@pytest.mark.parametrize(
    ("nodes", "output", "message"),
    [
        ("y = com.microsoft.Gelu(p)", "float[N,8] y", "com.microsoft:Gelu of the node 'Gelu_0'"),
        ("r = RandomNormalLike(p) y = Add(p, r)", "float[N,8] y", "RandomNormalLike.*is random"),
        ("y = ArgMax <axis=1> (p)", "int64[N,1] y", "ArgMax.*has no gradient"),
        ("r = Round(p) y = Neg(r)", "float[N,8] y", "Round.*has no gradient"),
    ],
)
def test_an_untrainable_operator_is_named_before_the_data_is_read(nodes, output, message):
    with pytest.raises(onnxq.OnnxqError, match=message):
        finetune(nodes, "absent.npz", output)


def test_an_operator_that_the_library_gets_wrong_is_named(monkeypatch):
    import torch

    monkeypatch.setattr(torch, "tanh", torch.sigmoid)
    with pytest.raises(onnxq.OnnxqError, match=r"'Tanh_0'.*otherwise than ONNX Runtime"):
        finetune("t = Tanh(p) y = Neg(t)")


def test_an_operator_that_only_runs_forwards_is_named(monkeypatch):
    import torch

    def tanh(x):
        return (2 * x).sigmoid().mul_(2) - 1  # Overwrites what the sigmoid's gradient needs.

    monkeypatch.setattr(torch, "tanh", tanh)
    with pytest.raises(onnxq.OnnxqError, match=r"'Tanh_0'.*cannot work out its gradient"):
        finetune("t = Tanh(p) y = Neg(t)")
