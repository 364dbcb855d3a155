"""Tiny float models, and what ONNX Runtime's quantiser makes of them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

WIDTH, TOKENS = 16, 8


def _model(text, **shapes):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.standard_normal(shape, np.float32) / 4
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    for node in model.graph.node:
        node.name = f"/{node.output[0]}/{node.op_type}"
    return model


def convnet():
    return _model(
        """g (float[N, 3, 8, 8] x) => (float[N, 5] y) {
            stem = Conv <pads = [1, 1, 1, 1]> (x, w0, b0)
            active = Relu(stem)
            pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (active)
            left = Conv(pooled, w1, b1)
            right = Conv(pooled, w2, b2)
            joined = Add(left, right)
            rectified = Relu(joined)
            flat = Flatten(rectified)
            y = Gemm <transB = 1> (flat, w3, b3)
        }""",
        w0=(8, 3, 3, 3),
        w1=(8, 8, 1, 1),
        w2=(8, 8, 1, 1),
        w3=(5, 128),
        b0=8,
        b1=8,
        b2=8,
        b3=5,
    )


def attention():
    return _model(
        """g (float[N, 8, 16] x, float[N, 8] mask) => (float[N, 8, 16] y)
            <float one = {1}, float hide = {-10000}, int64[1] axes = {1}> {
            query = MatMul(x, wq)
            key = MatMul(x, wk)
            value = MatMul(x, wv)
            turned = Transpose <perm = [0, 2, 1]> (key)
            scores = MatMul(query, turned)
            padding = Sub(one, mask)
            penalty = Mul(padding, hide)
            row = Unsqueeze(penalty, axes)
            masked = Add(scores, row)
            shares = Softmax(masked)
            mixed = MatMul(shares, value)
            projected = MatMul(mixed, wo)
            y = Add(projected, bo)
        }""",
        **dict.fromkeys(("wq", "wk", "wv", "wo"), (WIDTH, WIDTH)),
        bo=WIDTH,
    )


def chain(layers, width=4):
    """Return `layers` products, each added to its input."""
    steps = (f"p{i} = MatMul(x{i}, w{i}) x{i + 1} = Add(x{i}, p{i})" for i in range(layers))
    text = f"g (float[N, {width}] x0) => (float[N, {width}] x{layers}) {{ {' '.join(steps)} }}"
    return _model(text, **{f"w{i}": (width, width) for i in range(layers)})


def samples_for(model, count=8):
    random, data = np.random.default_rng(1), {}
    for value in model.graph.input:
        shape = [size.dim_value or count for size in value.type.tensor_type.shape.dim]
        data[value.name] = random.standard_normal(shape, np.float32)
    if "mask" in data:
        data["mask"] = np.tile(np.arange(TOKENS) < 6, (count, 1)).astype(np.float32)
    return data


def quantised(model, kind, folder, **options):
    """`kind` is qdq, qoperator or dynamic. Seven-bit weights give the same figures on any CPU."""

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([samples_for(model)])

        def get_next(self):
            return next(self.feeds, None)

    source, path = folder / "float.onnx", folder / f"{kind}.onnx"
    onnx.save(model, source)
    if kind == "dynamic":
        quantization.quantize_dynamic(source, path, reduce_range=True, **options)
    else:
        form = quantization.QuantFormat["QDQ" if kind == "qdq" else "QOperator"]
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            source, path, Reader(), form, activation_type=unsigned, reduce_range=True, **options
        )
    return onnx.load(path)


def anonymised(model):
    """Return a copy in which only the inputs and outputs keep their names."""
    copy = helper.make_model(model.graph, ir_version=10, opset_imports=model.opset_import)
    graph = copy.graph
    public = {value.name for value in graph.output}
    made = [name for node in graph.node for name in node.output if name not in public]
    names = {name: f"t{index}" for index, name in enumerate(made)}
    del graph.value_info[:]
    for node in graph.node:
        node.name = ""
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    return copy
