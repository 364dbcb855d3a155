"""Tiny graphs from text, and the checks that every pass must meet."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from onnxq.passes.core.graph import fed_inputs
from onnxq.passes.core.protos import infer_types
from onnxq.passes.name_nodes import NameNodes


def parse(text, opset=21, **constants):
    """Parse `(inputs) => (outputs) {nodes}`. A tuple stands for random floats of that shape."""
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {text}')
    rng = np.random.default_rng(0)
    for name, content in constants.items():
        array = rng.normal(size=content) if isinstance(content, tuple) else np.asarray(content)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return ir.from_proto(proto)


def build(text, opset=21, **constants):
    """Parse a graph, drop what is unused, infer types, and name nodes as in `Conv_0`."""
    model = parse(text, opset, **constants)
    NameNodes()(model)
    infer_types(model)
    return model


def branch(nodes, otherwise="e = Neg(x)"):
    """Return an If on `c` whose branches compute `t` and `e`."""
    return f"If(c) <then_branch=a () => (t) {{{nodes}}}, else_branch=b () => (e) {{{otherwise}}}>"


def feeds(model):
    """Return two feeds, which take opposite branches. Symbolic axes have size 3."""
    rng = np.random.default_rng(1)

    def sample(value, flag):
        shape = [size if isinstance(size, int) else 3 for size in value.shape]
        if value.dtype == ir.DataType.BOOL:
            return np.full(shape, flag)
        values = rng.integers(0, 4, shape) if value.dtype.is_integer() else rng.normal(size=shape)
        return np.asarray(values, value.dtype.numpy())

    return [{v.name: sample(v, flag) for v in fed_inputs(model)} for flag in (True, False)]


def session(model, optimise=False):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(serialised(model), options, enable_fallback=False)


def run(model, feed, optimise=False):
    return session(model, optimise).run(None, feed)


def serialised(model):
    return ir.to_proto(model).SerializeToString()


def ops(model):
    """Return the operators of every graph, a node before its subgraphs, as one string."""
    return " ".join(node.op_type for node in model.graph.all_nodes())


def assert_same_outputs(model, reference, tolerance=1e-5, optimise=False):
    """Compare on two feeds. The tolerance is a share of each output's largest value."""
    actual, expected = session(model, optimise), session(reference)
    for feed in feeds(reference):
        for got, want in zip(actual.run(None, feed), expected.run(None, feed), strict=True):
            atol = tolerance * float(np.abs(want).max())
            np.testing.assert_allclose(got, want, 0, atol, equal_nan=False, strict=True)


def apply(rewrite, model, expected_ops, settles=True):
    """Run a pass that must leave a valid model with these operators and the same interface."""
    before = _interface(model)
    assert rewrite(model).modified
    assert ops(model) == expected_ops
    assert _interface(model) == before
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    if settles:
        check_untouched(rewrite, model)


def check(rewrite, model, expected_ops, *, tolerance=1e-5, like=None, settles=True):
    """Like `apply`, and the outputs must be those of `like`, by default the model as it was."""
    reference = like or ir.from_proto(onnx.load_from_string(serialised(model)))
    apply(rewrite, model, expected_ops, settles)
    assert_same_outputs(model, reference, tolerance)


def check_untouched(rewrite, model):
    before = serialised(model)
    assert not rewrite(model).modified
    assert serialised(model) == before


def _interface(model):
    return [(value.name, value.dtype) for value in (*fed_inputs(model), *model.graph.outputs)]
