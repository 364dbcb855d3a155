"""What every converted file must satisfy, checked without onnxq's own verifier."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort

import onnxq

MIN_SQNR_DB = {
    "fp32": 80,
    "fp16": 35,
    "bf16": 18,
    "int8": 15,
    "w8a16": 20,
    "int8_weight": 20,
    "fp8": 8,
    "fp8_weight": 10,
    "int4_weight": 3,
}


def parsed(text, opset=17, **weights):
    """Parse a graph in ONNX's text form. A weight is an array, or the shape of a random one."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]>' + text)
    rng = np.random.default_rng(0)
    for name, weight in weights.items():
        is_shape = isinstance(weight, tuple)
        values = rng.normal(0, 0.3, weight).astype(np.float32) if is_shape else weight
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def normal_feeds(count=16, **shapes):
    rng = np.random.default_rng(1)
    return [
        {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
        for _ in range(count)
    ]


def session(model, optimize=True):
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def interface(model):
    stored = {tensor.name for tensor in model.graph.initializer}
    fed = [value for value in model.graph.input if value.name not in stored]
    ends = [*fed, *model.graph.output]
    return [(value.name, value.type.tensor_type.elem_type) for value in ends], [v.type for v in fed]


def worst_sqnr(original, converted, feeds, optimize=True):
    """Run both in a default session. A faint output is judged as if its values were 0.1."""
    sessions = session(original), session(converted, optimize)
    runs = [[s.run(None, feed) for feed in feeds] for s in sessions]
    worst = np.inf
    for want, got in zip(*(zip(*run, strict=True) for run in runs), strict=True):
        assert [np.shape(item) for item in want] == [np.shape(item) for item in got]
        x, y = (np.concatenate([np.ravel(a) for a in side]).astype(float) for side in (want, got))
        assert np.isfinite(y).all()
        if noise := np.mean((x - y) ** 2):
            worst = min(worst, 10 * np.log10(max(np.mean(x**2), 0.01) / noise))
    return worst


def check_conversion(model, feeds, precision, min_db=None, **flags):
    """Calibrate on most of `feeds`. The result must be valid, alike, close and comparable."""
    cut = len(feeds) * 3 // 4
    conversion = onnxq.convert(
        model, precision=precision, **{"data": feeds[: cut + 2], "samples": cut, **flags}
    )
    converted = conversion.model
    onnx.checker.check_model(converted, full_check=True)
    assert interface(converted) == interface(model)
    comparison = onnxq.compare(model, converted, data=feeds[cut:])
    assert not comparison.unmatched
    if precision == "bf16":  # Only compare's emulation can run it.
        errors = comparison.outputs.values()
        sqnr = min(max(e.rank, -20 - 10 * np.log10(e.mse or 1e-30)) for e in errors)
    else:
        sqnr = worst_sqnr(model, converted, feeds[cut:])
    assert sqnr >= (MIN_SQNR_DB[precision] if min_db is None else min_db), f"{sqnr:.1f} dB"
    return conversion
