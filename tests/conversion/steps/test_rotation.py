import json
import re
from collections import Counter

import numpy as np
import onnx_ir as ir
import pytest
from fixtures.passes import assert_same_outputs, build, ops, parse
from fixtures.rotation import rotated_draft
from graphs.judging import worst_sqnr

import onnxq
from onnxq import OnnxqError
from onnxq.passes.core.weights import find_ties

W, HIDDEN, WORDS, BLOCKS = 48, 512, 200, 4
SQUARES = "p# = Pow(c#, two) v# = ReduceMean(p#, last) e# = Add(v#, eps) r# = Sqrt(e#)"
NORMS = {
    "rms": "n# = RMSNormalization(x#, g#)",
    "layer": "n# = LayerNormalization(x#, g#, b#)",
    "simplified": "n# = SimplifiedLayerNormalization(x#, g#)",
    "decomposed rms": SQUARES.replace("c#", "x#") + " d# = Div(x#, r#) n# = Mul(g#, d#)",
    "decomposed layer": "m# = ReduceMean(x#, last) c# = Sub(x#, m#) "
    + SQUARES
    + " d# = Div(c#, r#) s# = Mul(d#, g#) n# = Add(s#, b#)",
    "skip": "n# = com.microsoft.SkipLayerNormalization(x#, x#, g#, b#, o#)",
}
MLP = "u# = MatMul(n#, up#) a# = Tanh(u#) w# = MatMul(a#, down#) t# = Add(w#, o#) x@ = Add(x#, t#)"
LOOKUP, HEAD = "x0 = Gather(table, ids)", "y = MatMul(n4, head)"
INPUTS = ("int64[B,T] ids", f"float[B,T,{W}] given", "float[B,3,2,6] image")


def network(norm="rms", start=LOOKUP, block=MLP, end=HEAD, output=f"float[B,T,{WORDS}] y", **more):
    """Return text and weights. In a template, # is a block's number, and @ the next one."""
    rng = np.random.default_rng(0)
    loud = np.where(np.arange(W) % 16 == 0, 12, 1)
    table = rng.normal(size=(WORDS, W))
    weights = {"table": table, "twin": table.T, "head": (W, WORDS), "two": 2.0, "eps": 1e-5}
    lines = []
    for i in range(BLOCKS + 1):
        template = NORMS.get(norm, norm) + " " + block * (i < BLOCKS)
        lines.append(template.replace("#", str(i)).replace("@", str(i + 1)))
        weights |= {f"g{i}": rng.uniform(0.5, 2, W), f"b{i}": (W,), f"o{i}": (W,)}
        weights[f"up{i}"] = rng.normal(size=(W, HIDDEN)) * 0.02 * loud[:, None]
        weights[f"down{i}"] = rng.normal(size=(HIDDEN, W)) * 0.05
    body = f"{start} {' '.join(lines)} {end}"
    inputs = ", ".join(x for x in INPUTS if x.split()[-1] in body)
    text = f"({inputs}) => ({output}) {{ {body} }}"
    return text, weights | {"last": [-1]} | more


def built(text, weights):
    model = build(text, 23, **weights)
    for value in (value for node in model.graph.all_nodes() for value in node.outputs):
        value.dtype = value.dtype or ir.DataType.FLOAT  # As a conversion learns from the runtime.
    return model


def rotated(text, weights):
    """Return the draft after the step, once its answers have proved the same."""
    draft = rotated_draft(built(text, weights))
    assert_same_outputs(draft.model, built(text, weights), 1e-4)
    return draft


def added(draft, *network):
    return dict(Counter(ops(draft.model).split()) - Counter(ops(built(*network)).split()))


def narrow_products(draft):
    return sum(x.precision == "int8_weight" for x in draft.plan.layers.values())


@pytest.mark.parametrize("norm", NORMS)
def test_every_form_of_norm_is_rotated_with_no_new_product(norm):
    draft = rotated(*network(norm))
    assert len(draft.plan.rotations) == 1
    assert draft.plan.rotated_layers == list(draft.plan.layers)
    has_bias = "b#" in NORMS[norm]
    assert added(draft, *network(norm)) == ({"Add": BLOCKS + 1} if has_bias else {})
    assert not {"g0", "b0"} & set(draft.model.graph.initializers)


@pytest.mark.parametrize("norm", ["rms", "decomposed layer"])
def test_a_tied_table_stays_tied(norm):
    draft = rotated(*network(norm, end="y = MatMul(n4, twin)"))
    assert narrow_products(draft) == 1
    assert len(draft.ties) == 2
    assert find_ties(draft.model).keys() == draft.ties.keys()


def test_a_norm_that_also_sums_carries_the_stream():
    norm = "n#, m#, v#, s# = com.microsoft.SkipSimplifiedLayerNormalization(x#, y#, g#)"
    block = "u# = MatMul(n#, up#) a# = Tanh(u#) x@ = MatMul(a#, down#) y@ = Identity(s#)"
    start = LOOKUP + " y0 = Mul(x0, two)"
    text, weights = network(norm.replace("m#, v#", '"", ""'), start, block)
    draft = rotated(text, weights)
    assert draft.plan.rotated_layers == list(draft.plan.layers)
    assert added(draft, text, weights) == {}


STATES = f"float[B,T,{W}] y"
PATCHES = """k = Conv<strides=[2,2]>(image, patch, o4) f = Reshape(k, planes)
    x0 = Transpose<perm=[0,2,1]>(f)"""
SHAPES = {
    "embeddings come in": ({"start": "x0 = Identity(given)"}, 1),
    "states go out": ({"end": "y = Identity(n4)", "output": STATES}, 1),
    "the stream goes out": ({"end": "y = Identity(x4)", "output": STATES}, 1),
    "a tap": ({"end": "z = Relu(x2) q = Add(n4, z) y = MatMul(q, head)"}, 2),
    "a table that others read": (
        {"end": "z = ReduceMax(table) q = MatMul(n4, head) y = Add(q, z)"},
        1,
    ),
    "positions and a mask": (
        {
            "start": """k = Gather(table, ids) l = Mul(k, two) f = Add(l, places)
                h = Cast<to=1>(ids) j = Unsqueeze(h, last) x0 = Mul(f, j)""",
            "places": (1, 3, W),
        },
        0,
    ),
    "patches and a class token": (
        {
            "start": PATCHES,
            "end": "z = Gather<axis=1>(n4, zero) y = Gemm(z, head)",
            "output": f"float[B,{WORDS}] y",
            "patch": (W, 3, 2, 2),
            "planes": [0, W, 3],
            "zero": 0,
        },
        0,
    ),
    "LayerScale": (
        {"block": MLP.replace("x@ = Add(x#, t#)", "l# = Mul(t#, b4) x@ = Add(x#, l#)")},
        0,
    ),
    "a scaled bias": ({"end": "z = Mul(n4, two) y = MatMul(z, head)"}, 1),
    "one weight behind two gains": (
        {"end": "z = MatMul(n4, up0) y = MatMul(z, down4)", "output": STATES},
        2,
    ),
    "channels are reversed": (
        {"end": "z = Gather<axis=2>(n4, back) y = MatMul(z, head)", "back": np.arange(W)[::-1]},
        1,
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_only_an_end_that_no_weight_takes_gets_a_product(shape):
    changes, products = SHAPES[shape]
    draft = rotated(*network("layer", **changes))
    assert draft.plan.rotations
    assert narrow_products(draft) == products


LEFT_ALONE = {
    "the norm is on the stream": MLP.replace("Add(x#, t#)", "Add(n#, t#)"),
    "a norm follows each branch": MLP.replace(
        "x@ = Add(x#, t#)", "l# = RMSNormalization(t#, b#) x@ = Add(x#, l#)"
    ),
    "a weight is an input": MLP.replace(
        "a# = Tanh(u#)",
        "k# = Transpose<perm=[0,2,1]>(given) l# = MatMul(n#, k#) j# = ReduceMax(l#, last)"
        " f# = Add(u#, j#) a# = Tanh(f#)",
    ),
}


@pytest.mark.parametrize("case", LEFT_ALONE)
def test_a_stream_that_needs_many_products_is_left_alone(case):
    assert rotated(*network("layer", block=LEFT_ALONE[case])).plan.rotations == []


def test_branches_that_share_weights_share_a_rotation():
    text, weights = network(end="y = MatMul(n4, twin)")
    head, body = text[:-1].replace("(", "(bool c, ", 1).split("{")
    renamed = {x: re.sub(r"\b([xnuawt]\d|y)\b", rf"{x}\1", body) for x in ("then", "else")}
    sides = ", ".join(
        f"{side}_branch={side} () => ({side}y) {{ {renamed[side]} }}" for side in ("then", "else")
    )
    draft = rotated(f"{head} {{ y = If(c) <{sides}> }}", weights)
    assert [len(entry.nodes) for entry in draft.plan.rotations] == [2]
    assert narrow_products(draft) == 2
    matrices = [x for x in draft.model.graph.initializers.values() if len(x.shape) == 2]
    assert len(matrices) == 2 + 2 * BLOCKS
    assert sum(x in find_ties(draft.model) for x in matrices) == 2


@pytest.fixture(scope="module")
def original():
    text, weights = network("decomposed layer", end="y = MatMul(n4, twin)")
    return ir.to_proto(parse(text, 23, **weights))


def samples(seed):
    rng = np.random.default_rng(seed)
    return [{"ids": rng.integers(0, WORDS, (1, 64))} for _ in range(12)]


def convert(original, **flags):
    flags = {"precision": "int4_weight", "block_size": 16, "data": samples(0)} | flags
    return onnxq.convert(original, **flags)


@pytest.fixture(scope="module")
def converted(original, tmp_path_factory):
    path = tmp_path_factory.mktemp("rotation") / "plan.json"
    return convert(original, save_plan=path), path


@pytest.mark.usefixtures("no_promotion")
def test_it_gains_on_loud_channels():
    text, weights = network("decomposed layer", end="y = MatMul(n4, twin)")
    loud = np.where(np.arange(W) % 16 == 0, 8, 1)
    weights |= {name: x * loud for name, x in weights.items() if name.startswith("down")}
    original = ir.to_proto(parse(text, 23, **weights))
    results = convert(original, smoothing=False), convert(original)
    before, after = (worst_sqnr(original, result.model, samples(1)) for result in results)
    assert after > before + 1


@pytest.mark.parametrize("flags", [{"smoothing": False}, {"gptq": False}, {"data": None}])
def test_it_needs_its_switch_and_gptq(original, flags):
    assert convert(original, **flags).plan.rotations == []


def test_a_replay_gives_the_same_bytes(original, converted):
    result, path = converted
    assert onnxq.convert(original, plan=path, data=samples(0)).model == result.model


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda plan: plan["rotations"][0].update(nodes=["nowhere"]), "which the model lacks"),
        (lambda plan: plan["rotations"][0].update(nodes=[plan["layers"][0]["name"]]), "do not fit"),
        (lambda plan: plan["rotations"].extend(plan["rotations"]), "do not fit"),
        (lambda plan: plan["settings"].update(smoothing=False), "turns smoothing off"),
    ],
)
def test_an_edited_plan_that_does_not_fit_is_refused(original, converted, tmp_path, edit, message):
    edit(plan := json.loads(converted[1].read_text()))
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(OnnxqError, match=message):
        onnxq.convert(original, plan=tmp_path / "plan.json", data=samples(0))


def test_compare_sees_through_the_rotation(original):
    """Layers that stay in float are rotated too, and must show no error of their own."""
    kept = ["MatMul_0", "MatMul_1"]
    result = convert(original, skip=kept)
    assert result.plan.rotations
    compared = onnxq.compare(original, result.model, data=samples(1), all=True)
    assert (compared.unmatched, compared.unmatched_converted) == ([], ["n4/MatMul"])
    for layer in compared.layers:
        assert layer.isolated.rank > (90 if layer.alias in kept else 15)
        assert layer.cumulative.rank > 10
    assert min(x.cumulative.rank for x in compared.tensors if x.cumulative) > 10


@pytest.mark.parametrize(("norm", "is_rotated"), [("layer", True), ("decomposed layer", False)])
def test_an_fp16_original_is_rotated_unless_its_norms_mix_types(norm, is_rotated):
    text, weights = network(norm)
    original = ir.to_proto(parse(text, 23, **weights))
    half = onnxq.convert(original, precision="fp16").model
    del half.metadata_props[:]
    result = convert(half)
    assert bool(result.plan.rotations) == is_rotated
    assert worst_sqnr(original, result.model, samples(1)) > 15


@pytest.mark.hub
def test_fine_tuning_saves_the_rotated_model_that_it_trained(original, plain_gptq):
    pytest.importorskip("torch")
    result = onnxq.finetune(
        original, precision="int4_weight", block_size=16, data=samples(0), steps=8
    )
    assert result.plan.rotations
    assert not result.training.kept_start
    assert result.training.torch_sqnr_db > 30


def test_a_table_that_both_writes_and_reads_is_turned_once():
    end = "flat = Flatten<axis=2>(n4) y = Gemm<transB=1>(flat, table)"
    assert rotated(*network(end=end, output=f"float[N,{WORDS}] y")).plan.rotations
