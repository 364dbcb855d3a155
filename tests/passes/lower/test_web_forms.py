"""The forms that onnxruntime-web's older WebGPU backend gets right."""

import numpy as np
import pytest
from fixtures.passes import build, check, check_untouched

from onnxq.targets.web.passes.dequantize_on_cpu import DequantizeOnCpu
from onnxq.targets.web.passes.fuse_shared_products import FuseSharedProducts
from onnxq.targets.web.passes.state_kernels import StateKernels
from onnxq.targets.web.passes.widen_tables import WidenTables

POINTS = np.arange(-12, 12, dtype=np.int8).reshape(6, 4)


@pytest.mark.parametrize(
    ("shape", "zero", "is_moved"),
    [("2,4", np.int8(0), True), ("3,3", np.uint8(9), True), ("3,3", np.int8(9), False)],
)
def test_a_misread_dequantizer_becomes_the_runtimes_own(shape, zero, is_moved):
    nodes = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"
    model = build(f"(float[{shape}] x) => (y) {{{nodes}}}", s=0.1, z=zero)
    if is_moved:
        check(DequantizeOnCpu(), model, "QuantizeLinear DequantizeLinear")
    check_untouched(DequantizeOnCpu(), model)
    assert model.graph[1].domain == "com.microsoft" * is_moved


def product(name):
    return f"""i{name} = MatMulInteger(q, w, z) s{name} = Mul(step, scales)
        c{name} = Cast<to=1>(i{name}) {name} = Mul(c{name}, s{name}) """


def test_only_products_that_share_an_input_are_fused():
    def graph(nodes):
        text = f"(float[2,6] x) => (y) {{q, step, z = DynamicQuantizeLinear(x) {nodes}}}"
        return build(text, w=POINTS, scales=(4,), bias=(4,))

    model = graph(f"{product('a')} b = Add(a, bias) {product('k')} y = Sub(b, k)")
    fused = "Mul MatMulIntegerToFloat"
    check(FuseSharedProducts(), model, f"DynamicQuantizeLinear {fused} {fused} Sub")
    check_untouched(FuseSharedProducts(), graph(product("y")))


def test_only_the_largest_table_of_a_width_stays_narrow():
    lookups = (
        f"r{x} = Gather({x}, ids) c{x} = Cast<to=1>(r{x}) f{x} = Gather({x}_scales, ids) "
        f"m{x} = Mul(c{x}, f{x})"
        for x in ("long", "short")
    )
    text = f"(int64[3] ids) => (y) {{{' '.join(lookups)} y = Add(mlong, mshort)}}"
    model = build(text, long=POINTS, short=POINTS[1:], long_scales=(6, 1), short_scales=(5, 1))
    check(WidenTables(), model, "Cast Mul Gather Cast Cast Gather Mul Gather Add")


def test_a_layer_norm_gets_a_bias():
    model = build("(float[2,4] x) => (y) {y = LayerNormalization(x, gain)}", gain=(4,))
    check(StateKernels(), model, "LayerNormalization")
    assert len(model.graph[0].inputs) == 3
