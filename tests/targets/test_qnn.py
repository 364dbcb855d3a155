"""`--target qnn`, with each file run on Qualcomm's simulator and no fallback to the CPU."""

import json
import os

import numpy as np
import onnx
import pytest
from fixtures.htp import needs_htp, run_on_htp
from graphs.judging import normal_feeds, parsed, session, worst_sqnr
from graphs.random_graphs import random_case
from targets.networks import makers, residual_network, stored, transformer

import onnxq

GRAPHS = int(os.environ.get("ONNXQ_RANDOM_GRAPHS", "40"))
UINT8, UINT16 = np.dtype(np.uint8), np.dtype(np.uint16)


def ints(*numbers):
    return np.array(numbers, np.int64)


def number(value):
    return np.array(value, np.float32)


def mobile_network():
    """The pixel wrapper, gates, a depthwise Conv, and `as_strided` as PyTorch writes it."""
    text = """g (uint8[N,3,8,8] input) => (float[N,10] y) {
        f = Cast <to = 1> (input)  c = Sub(f, mean)  n = Mul(c, inverse)
        [stem] s = Conv <pads = [1,1,1,1]> (n, stem_w, bias)  h = HardSwish(s)
        [depthwise] d = Conv <group = 8> (h, depth_w, bias)  r = Clip(d, zero, six)
        m = GlobalAveragePool(r)  [squeeze] q = Conv(m, point_w, bias)
        g = Sigmoid(q)  e = Mul(r, g)
        [project] p = Conv(e, project_w)  t = Tanh(p)  a = GlobalAveragePool(t)
        flat = Reshape(a, one_axis)  view = Gather(flat, every)  v = Flatten(view)
        [head] o = MatMul(v, head_w)  y = Add(o, head_b)
    }"""
    weights = {"stem_w": (8, 3, 3, 3), "depth_w": (8, 1, 3, 3), "bias": (8,), "head_b": (10,)}
    weights |= {"point_w": (8, 8, 1, 1), "project_w": (8, 8, 1, 1), "head_w": (8, 10)}
    weights |= {"mean": np.float32([124, 116, 104]).reshape(3, 1, 1), "inverse": number(1 / 58)}
    weights |= {"one_axis": ints(-1), "every": np.arange(8).reshape(1, 8, 1, 1)}
    rng = np.random.default_rng(2)
    feeds = [{"input": rng.integers(0, 256, (1, 3, 8, 8), np.uint8)} for _ in range(200)]
    return parsed(text, zero=number(0), six=number(6), **weights), feeds


def masked_encoder():
    """A block as older exporters spell it, whose mask is the lowest float32."""
    text = """g (float[1,12,32] x, int64[1,12] attention_mask) => (float[1,12,32] y) {
        mean = ReduceMean <axes = [-1]> (x)  c = Sub(x, mean)  square = Pow(c, two)
        variance = ReduceMean <axes = [-1]> (square)  e = Add(variance, epsilon)  root = Sqrt(e)
        unit = Div(c, root)  scaled = Mul(unit, gain)  n = Add(scaled, shift)
        q = MatMul(n, query_w)  k = MatMul(n, key_w)  t = Transpose <perm = [0,2,1]> (k)
        [scores] s = MatMul(q, t)
        kept = Cast <to = 1> (attention_mask)  gone = Sub(one, kept)  mask = Mul(gone, lowest)
        masked = Add(s, mask)  p = Softmax(masked)  [mix] o = MatMul(p, n)
        [up] u = MatMul(o, up_w)  a = Add(u, shift)
        d = Div(a, root_two)  erf = Erf(d)  b = Add(erf, one)  m = Mul(a, b)  y = Mul(m, half)
    }"""
    weights = dict.fromkeys(("query_w", "key_w", "up_w"), (32, 32)) | {
        "gain": (32,),
        "shift": (32,),
    }
    numbers = {"two": 2, "epsilon": 1e-5, "one": 1, "half": 0.5, "root_two": 2**0.5}
    weights |= {name: number(value) for name, value in numbers.items()}
    feeds = normal_feeds(32, x=(1, 12, 32))
    for index, feed in enumerate(feeds):
        feed["attention_mask"] = (np.arange(12) < 5 + index % 7).astype(np.int64)[None]
    return parsed(text, 13, lowest=number(np.finfo(np.float32).min), **weights), feeds


def convert(network, precision="int8", **flags):
    model, feeds = network()
    shape = {name: x.shape for name, x in feeds[0].items()}
    flags = {"data": feeds[:-4], "samples": 20, "shape": shape, **flags}
    return onnxq.convert(model, precision=precision, target="qnn", **flags)


def grids(model, node_name):
    """Return the type in which a node reads its first input, and that in which it writes."""
    arrays, nodes = stored(model), model.graph.node
    [node] = (x for x in nodes if x.name == node_name)
    [before] = (x for x in nodes if node.input[0] in x.output)
    [after] = (x for x in nodes if node.output[0] in x.input)
    assert (before.op_type, after.op_type) == ("DequantizeLinear", "QuantizeLinear")
    return arrays[before.input[2]].dtype, arrays[after.input[2]].dtype


def decibels(want, got):
    """Take lists of outputs by feed. A faint output counts as if its values were 0.1."""
    want, got = (np.concatenate([x.ravel() for run in runs for x in run]) for runs in (want, got))
    return 10 * np.log10(max(np.mean(want**2), 0.01) / max(np.mean((want - got) ** 2), 1e-20))


def check_on_htp(cases):
    """Take by name the original, the converted model, the feeds and the least SQNR."""
    results = run_on_htp(*((converted, feeds) for _, converted, feeds, _ in cases.values()))
    faults = {}
    for (name, (model, converted, feeds, least_db)), got in zip(
        cases.items(), results, strict=True
    ):
        want = [session(model).run(None, feed) for feed in feeds]
        if problems := onnxq.inspect(converted, target="qnn").problems:
            faults[name] = problems
        elif isinstance(got, str) or decibels(want, got) < least_db:
            faults[name] = got if isinstance(got, str) else decibels(want, got)
    assert not faults


@pytest.mark.sweep
@needs_htp
def test_networks_run_wholly_on_the_simulator():
    cases = {}
    for network, precision, flags, least_db in [
        (mobile_network, "int8", {}, 25),
        (mobile_network, "w8a16", {}, 40),
        (mobile_network, "int8", {"skip": "depthwise", "skip_op": "Tanh"}, 25),
        (residual_network, "int8", {"skip": "second"}, 22),
        (masked_encoder, "int8", {}, 18),
        (masked_encoder, "w8a16", {}, 30),
        (transformer, "w8a16", {}, 30),
    ]:
        model, feeds = network()
        converted = convert(network, precision, **flags).model
        cases[f"{network.__name__} {precision} {flags}"] = model, converted, feeds[-4:], least_db
    check_on_htp(cases)


@needs_htp
def test_the_simulator_refuses_a_file_for_the_cpu():
    model, feeds = transformer()
    converted = onnxq.convert(model, precision="int8", data=feeds, shape="ids=1,12").model
    [result] = run_on_htp((converted, feeds[:1]))
    assert "FAIL" in result
    assert onnxq.inspect(converted, target="qnn").is_refused


_WITH_SECOND = "t = Tanh(x)  y = {}(x, t)"
_ON_POSITIVES = "p = Abs(x)  q = Add(p, one)  y = {}(q)"
OPERATORS = {
    **{
        op: f"y = {op}(x)"
        for op in [
            "Atan",
            "Celu",
            "Cos",
            "Elu",
            "Exp",
            "GlobalMaxPool",
            "HardSigmoid",
            "LeakyRelu",
            "LogSoftmax",
            "LpNormalization",
            "MeanVarianceNormalization",
            "Mish",
            "Neg",
            "Relu",
            "Sin",
            "Softplus",
            "Softsign",
        ]
    },
    **{op: _ON_POSITIVES.format(op) for op in ("Log", "Reciprocal", "Sqrt")},
    **{op: _WITH_SECOND.format(op) for op in ("Max", "Mean", "Min", "Sum")},
    **{f"Reduce{x}": f"y = Reduce{x}(x, last)" for x in ("L1", "L2", "Max", "Mean", "Min", "Sum")},
    "AveragePool": "y = AveragePool <kernel_shape = [3,3], pads = [1,1,1,1]> (x)",
    "BatchNormalization": "a = Abs(b)  y = BatchNormalization(x, b, b, b, a)",
    "Clip": "c = ConvTranspose(x, w, b)  y = Clip(c, , one)",
    "Concat": _WITH_SECOND.format("Concat <axis = 1>"),
    "ConvTranspose": "y = ConvTranspose <strides = [2,2]> (x, w, b)",
    "CumSum": "y = CumSum(x, axis)",
    "DepthToSpace": "y = DepthToSpace <blocksize = 2> (x)",
    "Gather": "f = Reshape(x, one_axis)  y = Gather(f, strided)",
    "GatherND": "c = Greater(x, one)  g = GatherND(c, places)  y = Where(g, one, x)",
    "GroupNormalization": "y = GroupNormalization <num_groups = 2> (x, b, b)",
    "InstanceNormalization": "y = InstanceNormalization(x, b, b)",
    "LRN": "y = LRN <size = 3> (x)",
    "MaxPool": "y = MaxPool <kernel_shape = [3,3], strides = [2,2], ceil_mode = 1> (x)",
    "PRelu": "y = PRelu(x, slopes)",
    "Pad": 'y = Pad <mode = "reflect"> (x, pads)',
    "Pad with a number": "s = Sigmoid(x)  n = Neg(one)  y = Pad(s, pads, n)",
    "Pow": "y = Pow(x, last)",
    "Resize": 'y = Resize <mode = "linear"> (x, , scales)',
    "Resize to the nearest": 'y = Resize <nearest_mode = "ceil"> (x, , scales)',
    "Split": "l, r = Split <axis = 1, num_outputs = 2> (x)  y = Mul(l, r)",
    "Where": "t = Sin(x)  c = Greater(x, t)  y = Where(c, x, t)",
}


@needs_htp
@pytest.mark.sweep
@pytest.mark.parametrize(("precision", "least_db"), [("int8", 28), ("w8a16", 38)])
def test_each_operator_runs_on_the_simulator(precision, least_db):
    constants = {"one": number(1), "last": ints(3), "axis": np.array(1), "b": (4,)}
    constants |= {"w": (4, 4, 2, 2), "slopes": (4, 1, 1), "scales": np.float32([1, 1, 2, 2])}
    constants |= {"pads": ints(0, 0, 1, 1, 0, 0, 1, 1), "one_axis": ints(-1)}
    constants |= {"strided": np.arange(144).reshape(1, 6, 6, 4).transpose(0, 3, 1, 2)}
    constants |= {"places": ints(0, 2, 1).reshape(1, 1, 1, 3)}
    feeds, cases = normal_feeds(12, x=(1, 4, 6, 6)), {}
    for name, nodes in OPERATORS.items():
        model = parsed(f"g (float[1,4,6,6] x) => (float[A,B,C,D] y) {{{nodes}}}", 21, **constants)
        result = onnxq.convert(model, precision=precision, target="qnn", data=feeds, loss="mse")
        cases[name] = model, result.model, feeds[:1], least_db
    check_on_htp(cases)


@needs_htp
@pytest.mark.sweep
def test_a_random_graph_is_refused_by_name_or_runs_on_the_simulator():
    cases = {}
    for seed in range(GRAPHS):
        model, feeds = random_case(seed)
        shape = {name: x.shape for name, x in feeds[0].items() if x.ndim}
        feeds = [feed for feed in feeds if all(feed[x].shape == shape[x] for x in shape)]
        middle = model.graph.node[len(model.graph.node) // 2].op_type
        flags = [{}, {"precision": "w8a16"}, {"skip_op": middle}][seed % 3]
        flags = {"precision": "int8", "data": feeds, "shape": shape, "loss": "mse", **flags}
        try:
            cases[seed] = model, onnxq.convert(model, target="qnn", **flags).model, feeds[:1], 20
        except onnxq.OnnxqError as error:
            assert "cannot run wholly on --target qnn" in str(error)
    assert len(cases) > GRAPHS / 3
    check_on_htp(cases)


@needs_htp
def test_a_16_bit_convolution_has_no_offset_on_the_simulator():
    model = parsed("g (float[1,8,6,6] x) => (float[1,8,6,6] y) {y = Conv(x, w)}", w=(8, 8, 1, 1))
    feeds = normal_feeds(x=(1, 8, 6, 6))
    converted = onnxq.convert(model, precision="w8a16", target="qnn", data=feeds).model
    check_on_htp({"Conv": (converted, converted, feeds[:1], 66)})


@needs_htp
@pytest.mark.sweep
def test_a_mask_that_the_caller_feeds_leaves_the_scores_their_range():
    text = "g (float[8,8] x, float[8,8] mask) => (float[8,8] y) {s = Add(x, mask)  y = Softmax(s)}"
    mask = np.where(np.tri(8, dtype=bool), 0, np.finfo(np.float32).min).astype(np.float32)
    model, feeds = parsed(text), [feed | {"mask": mask} for feed in normal_feeds(x=(8, 8))]
    converted = onnxq.convert(model, precision="w8a16", target="qnn", data=feeds).model
    check_on_htp({"fed": (model, converted, feeds[:1], 40)})


def test_every_operator_is_quantized_and_the_exporters_views_are_gone():
    model = convert(mobile_network).model
    onnx.checker.check_model(model, full_check=True)
    nodes = [x for x in model.graph.node if not x.op_type.endswith("uantizeLinear")]
    assert nodes[0].op_type == "Cast"
    assert {"Gather", "Clip", "MatMul"}.isdisjoint(node.op_type for node in nodes)
    assert {grids(model, node.name) for node in nodes[1:]} == {(UINT8, UINT8)}
    assert makers(model, "head") == ["DequantizeLinear"] * 3
    assert [size.dim_value for size in model.graph.output[0].type.tensor_type.shape.dim] == [1, 10]


def test_a_skipped_layer_and_its_neighbours_take_16_bits():
    result = convert(mobile_network, skip="project")
    layers = {name: x.precision for name, x in result.plan.layers.items() if x.reason}
    assert layers == {"project": "w8a16"}
    assert {x.name: x.precision for x in onnxq.inspect(result.model).layers}["project"] == "w8a16"
    [tanh] = (node.name for node in result.model.graph.node if node.op_type == "Tanh")
    assert grids(result.model, "project") == grids(result.model, tanh) == (UINT16, UINT16)
    assert grids(result.model, "stem") == grids(result.model, "head") == (UINT8, UINT8)


def test_a_skipped_layer_still_has_its_8_bit_input_equalized():
    rng, gains = np.random.default_rng(0), np.geomspace(0.01, 1, 8, dtype=np.float32)
    first, second = rng.normal(size=(2, 8, 8, 1, 1)).astype(np.float32)
    weights = {"w": first * gains.reshape(8, 1, 1, 1), "v": second / gains.reshape(8, 1, 1)}
    text = "g (float[1,8,8,8] x) => (float[1,8,8,8] y) {c = Conv(x, w)  [last] y = Conv(c, v)}"
    data = normal_feeds(48, x=(1, 8, 8, 8))
    result = onnxq.convert(
        parsed(text, **weights), precision="int8", target="qnn", data=data, skip="last"
    )
    assert result.evidence.sqnr_db > 28


def test_a_budget_raises_some_layers_and_its_plan_replays(tmp_path):
    model, feeds = mobile_network()
    plain = convert(mobile_network, samples=128)
    wanted, path = plain.evidence.sqnr_db + 3, tmp_path / "plan.json"
    result = convert(mobile_network, samples=128, min_sqnr=wanted, save_plan=path)
    assert {layer.precision for layer in result.plan.layers.values()} == {"int8", "w8a16"}
    assert worst_sqnr(model, result.model, feeds[-4:]) > worst_sqnr(model, plain.model, feeds[-4:])
    again = onnxq.convert(model, plan=path, data=feeds[:-4])
    assert again.model.SerializeToString() == result.model.SerializeToString()


def test_a_plan_raises_a_layer_to_16_bits_but_not_to_float(tmp_path):
    model, feeds = mobile_network()
    convert(mobile_network, save_plan=(path := tmp_path / "plan.json"))
    plan = json.loads(path.read_text())

    def replay(precision):
        for layer in plan["layers"]:
            layer["precision"] = precision
        path.write_text(json.dumps(plan))
        return onnxq.convert(model, plan=path, data=feeds[:-4])

    raised = replay("w8a16")
    assert grids(raised.model, "stem") == (UINT16, UINT16)
    assert worst_sqnr(model, raised.model, feeds[-4:]) > 40
    with pytest.raises(onnxq.OnnxqError, match="a layer is one of int8, w8a16"):
        replay("fp32")


def test_compare_finds_every_layer():
    model, feeds = masked_encoder()
    result = convert(masked_encoder, skip="up")
    comparison = onnxq.compare(model, result.model, data=feeds[-4:])
    assert not comparison.unmatched
    assert {x.name: x.precision for x in comparison.layers}.items() >= {("up", "w8a16")}
    assert min(layer.isolated.sqnr_db for layer in comparison.layers) > 20


def test_compare_does_not_blame_a_grid_for_the_work_of_a_relu():
    model, feeds = residual_network()
    comparison = onnxq.compare(model, convert(residual_network).model, data=feeds[-4:])
    assert max(rounding.clipped_percent for rounding in comparison.roundings) < 30


def unread():
    raise AssertionError("The data was read.")
    yield


@pytest.mark.parametrize(
    ("inputs", "nodes", "message"),
    [
        ("float[N,3,H,W] x", "y = Relu(x)", r"takes 'x' as float32 \[N,3,H,W\].* x=1,3,224,224$"),
        ("float[2,2] x", "[odd] d = Det(x)  [erf] y = Erf(d)", r"no Det \(odd\).*no Erf \(erf\)"),
        ("float[4] x", "n = NonZero(x)  y = Cast <to = 1> (n)", "no NonZero.*depend on the data"),
        ("double[4] x", "r = Neg(x)  y = Cast <to = 1> (r)", "takes no double"),
        ("float[1,1,1,1,1,2] x", "y = Relu(x)", "over 5 axes"),
        (
            "float[1,1,4,4] x",
            "y = MaxPool <kernel_shape = [2,2], dilations = [2,2]> (x)",
            "MaxPool with dilations",
        ),
        (
            "float[1,1,4,4] x",
            "y = AveragePool <kernel_shape = [3,3], strides = [2,2], ceil_mode = 1> (x)",
            "AveragePool with a partial last window",
        ),
        ("float[1,2,4,4] x, float[2,1,2,2] w", "y = ConvTranspose <group = 2> (x, w)", "in groups"),
    ],
)
def test_what_would_fall_to_the_cpu_is_named_before_any_data_is_read(inputs, nodes, message):
    model = parsed(f"g ({inputs}) => (float[] y) {{{nodes}}}")
    with pytest.raises(onnxq.OnnxqError, match=message):
        onnxq.convert(model, precision="int8", target="qnn", data=unread())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"precision": "fp16"}, "takes no fp16.*int8, w8a16"),
        ({"fallback": "fp32"}, "--fallback fp32 leaves layers in float"),
        ({"keep_fp16": 2}, "--keep-fp16 leaves layers in float"),
        ({"max_opset": 17}, "needs opset 21"),
        ({"target": "cpu", "fallback": "w8a16"}, "Choose fp16 or fp32"),
    ],
)
def test_float_options_are_refused_before_the_model_is_read(flags, message):
    with pytest.raises(onnxq.OnnxqError, match=message):
        onnxq.convert("absent.onnx", **{"precision": "int8", "target": "qnn", **flags})


def rounded(source, name, scale="step", zero="wide"):
    return (
        f"{name}_q = QuantizeLinear({source}, {scale}, {zero})  "
        f"{name} = DequantizeLinear({name}_q, {scale}, {zero})  "
    )


@pytest.mark.parametrize(
    ("nodes", "message", "status"),
    [
        ("y = Relu(x)", "every operator quantized", "runs partly on the CPU"),
        (rounded("x", "a") + "y = Relu(a)", "every operator quantized", "runs partly on the CPU"),
        (rounded("x", "y", zero="signed"), "uint8 or uint16", "runs partly on the CPU"),
        (rounded("x", "y", scale="tiny"), "no range under 0.0001", "runs partly on the CPU"),
        (
            rounded("x", "a") + "p = MatMul(a, a)  " + rounded("p", "y"),
            "no two matrices of 16 bits",
            "runs partly on the CPU",
        ),
        (
            rounded("x", "a") + "s = Sigmoid(a)  " + rounded("s", "y"),
            "Sigmoid the scale 1/65536",
            "runs partly on the CPU",
        ),
        ("f = Reshape(x, flat)  y = Gather(f, every)", "as_strided", "does not load"),
    ],
)
def test_inspect_finds_each_breach(nodes, message, status):
    constants = {"step": number(0.01), "tiny": number(1e-10), "wide": np.array(9, np.uint16)}
    constants |= {"signed": np.array(0, np.int8), "flat": ints(-1), "every": ints(0, 1, 2, 3)}
    constants["every"] = constants["every"].reshape(2, 2)
    model = parsed(f"g (float[2,2] x) => (float[2,2] y) {{{nodes}}}", 21, **constants)
    assert any(message in x.message for x in onnxq.inspect(model, target="qnn").problems)
    assert {x.target: x.status for x in onnxq.inspect(model).runtimes}["qnn"] == status


_NEAREST = 'Resize <coordinate_transformation_mode = "{}", nearest_mode = "{}"> (a, , {})'
_SUMMED = "s = Add(a, a)  " + rounded("s", "b")
# The nodes, the grid, and whether the simulator is wrong.
FORMS = [
    ("h = " + _NEAREST.format("half_pixel", "floor", "twice"), "narrow", True),
    ("h = " + _NEAREST.format("half_pixel", "round_prefer_floor", "twice"), "narrow", False),
    ("h = " + _NEAREST.format("asymmetric", "floor", "fraction"), "narrow", True),
    ("h = " + _NEAREST.format("align_corners", "ceil", "twice"), "narrow", True),
    ('h = Resize <mode = "linear"> (a, , fraction)', "narrow", True),
    ("h = AveragePool <kernel_shape = [3,3], strides = [2,2], ceil_mode = 1> (a)", "narrow", True),
    ("h = Pad(a, pads, one)", "narrow", False),
    ("h = Pad(a, pads, nine)", "narrow", True),
    ("h = CumSum(a, first)", "narrow", True),
    ("h = CumSum(a, last)", "narrow", False),
    ("h = CumSum(a, first)", "wide", False),
    (_SUMMED + "h = Clip(b, nought, one)", "wide", True),
    (_SUMMED + "h = Clip(b, nought, one)", "narrow", False),
    ("h = Clip(a, nought, one)", "wide", False),
]


@needs_htp
@pytest.mark.sweep
def test_inspect_foresees_what_the_simulator_gets_wrong():
    constants = {"nought": number(0), "one": number(1), "nine": number(9), "first": np.array(1)}
    constants |= {"twice": number([1, 1, 2, 2]), "fraction": number([1, 1, 1.4, 1.4])}
    constants |= {"pads": ints(0, 0, 1, 1, 0, 0, 1, 1), "last": np.array(3)}
    feeds, models = normal_feeds(1, x=(1, 4, 6, 6)), []
    for nodes, width, _ in FORMS:
        zero = np.array(2**15, UINT16) if width == "wide" else np.array(2**7, UINT8)
        steps = {"step": number(4 / zero), "coarse": number(10 / zero), "wide": zero}
        text = rounded("x", "a") + f"{nodes}  " + rounded("h", "y", "coarse")
        text = f"g (float[1,4,6,6] x) => (float[A,B,C,D] y) {{{text}}}"
        models.append(onnx.shape_inference.infer_shapes(parsed(text, 21, **constants, **steps)))
    results = run_on_htp(*((model, feeds) for model in models))
    for (nodes, _, is_wrong), model, got in zip(FORMS, models, results, strict=True):
        assert (decibels([session(model, False).run(None, feeds[0])], got) < 15) == is_wrong, nodes
        found = [x.severity for x in onnxq.inspect(model, target="qnn").problems]
        assert found == ["wrong"] * is_wrong, nodes
