import itertools

import numpy as np
from fixtures.passes import build, ops, run

from onnxq.passes.condition.set_constants import SetConstants
from onnxq.passes.core.graph import array_of
from onnxq.passes.quantize.add_switches import AddSwitches

TEXT = "(float[4,4] x) => (y) {p = MatMul(x, w) h = Add(p, b) y = Mul(h, gain)}"


def test_each_switch_chooses_between_the_named_part_and_its_copy():
    model = build(TEXT, w=(4, 4), b=(4,), gain=(4,))
    w, b, gain = (array_of(model.graph.initializers[name]) for name in ("w", "b", "gain"))
    (adding := AddSwitches(["MatMul_0"], ["gain"]))(model)
    assert ops(model) == "If Identity Identity If MatMul Add MatMul Add Mul"

    # These stand for the passes that find the parts by name, and quantize them.
    SetConstants({"gain": 3 * gain})(model)
    product = next(node for node in model.graph.all_nodes() if node.name == "MatMul_0")
    product.replace_input_with(0, model.graph.initializers["w"])
    x = np.random.default_rng(1).normal(size=(4, 4)).astype(np.float32)
    for flags in itertools.product((False, True), repeat=2):
        on = dict(zip(("MatMul_0", "gain"), flags, strict=True))
        feed = {adding.switches[name]: np.array(flag) for name, flag in on.items()}
        expected = ((w if on["MatMul_0"] else x) @ w + b) * gain * (3 if on["gain"] else 1)
        np.testing.assert_allclose(run(model, {"x": x} | feed)[0], expected, atol=1e-4)
