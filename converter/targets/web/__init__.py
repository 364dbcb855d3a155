"""onnxruntime-web: its WebAssembly (WASM) backend, and WebGPU, which leaves to that what it lacks.

The package has WebGPU twice: in `onnxruntime-web/webgpu`, and in the default build, which has fewer
GPU kernels and more for the CPU. Files suit both.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx_ir as ir

from onnxq.passes.core.editor import Pass
from onnxq.passes.core.formats import FORMATS
from onnxq.passes.core.graph import has_type, name_of, operand, words
from onnxq.passes.core.plan import Plan
from onnxq.passes.core.weights import final_reads, size_of
from onnxq.passes.lower.fold_dequantization import FoldDequantization
from onnxq.passes.lower.fuse_gelu import FuseGelu
from onnxq.passes.lower.guard_fusions import GuardFusions
from onnxq.passes.lower.integer_operands import IntegerOperands
from onnxq.passes.lower.integer_products import IntegerProducts
from onnxq.passes.lower.prune_rows import PruneRows
from onnxq.passes.lower.quantize_biases import QuantizeBiases
from onnxq.passes.lower.shape_biases import ShapeBiases
from onnxq.runtime.hosting.host import Host
from onnxq.targets import cpu
from onnxq.targets.backend import Emulation
from onnxq.targets.rates import Rates, Work
from onnxq.targets.target import FP4_TYPES, Preparation, Support, Target
from onnxq.targets.web.passes.dequantize_on_cpu import DequantizeOnCpu
from onnxq.targets.web.passes.fuse_shared_products import FuseSharedProducts
from onnxq.targets.web.passes.pack_products import PackProducts
from onnxq.targets.web.passes.replace_sums import ReplaceSums
from onnxq.targets.web.passes.state_kernels import StateKernels
from onnxq.targets.web.passes.widen_int4 import WidenInt4
from onnxq.targets.web.passes.widen_tables import WidenTables
from onnxq.targets.web.rules import BLOCK_SIZES, NEWEST_GPU_OPSET, RULES, TITLE

HOST = Host(TITLE, Path(__file__).with_name("host.mjs"), "npm install onnxruntime-web", slowness=4)
_T = ir.DataType
# With the copies that folding makes, 268 million just fit in that memory.
_MOST_FOLDED_WEIGHTS = 200_000_000
_CPU = cpu.TARGET.kernels
# Rough: from one thread's CPU time on a busy EPYC. `benchmarks/web_target.py --rates` fits them.
_WASM = Rates(
    Work(0.105, 0.9, weights=1.2, results=1.5, elements=1.2),
    Work(0.048, 1.5, weights=1, results=4, elements=1.7, crossings=1.2),
)


def _lowering(plan: Plan) -> list[Pass]:
    return [
        PackProducts(),
        IntegerProducts(plan.shaped_biases),
        *([FuseGelu(), PruneRows()] if plan.integer_layers else []),
        FoldDequantization(partial(_stays_narrow, plan)),
        WidenInt4(),
        WidenTables(),
        IntegerOperands(plan.integer_nodes),
        QuantizeBiases(),
        ShapeBiases(plan.shaped_biases),
        GuardFusions(),
        ReplaceSums(),
        FuseSharedProducts(),
        DequantizeOnCpu(),
    ]


def _stays_narrow(plan: Plan, dequantizer: ir.Node) -> bool:
    readers = (plan.layers.get(name_of(node)) for node, _ in final_reads(dequantizer.outputs[0]))
    if any(layer and layer.quantizes_inputs for layer in readers):
        return True
    points = operand(dequantizer, 0)
    if sharing := points.producer():
        points = operand(sharing, 0)
    assert points.graph is not None
    stored = (x for x in points.graph.initializers.values() if has_type(x, _T.INT8))
    return has_type(points, _T.INT8) and sum(map(size_of, stored)) > _MOST_FOLDED_WEIGHTS


TARGET = Target(
    name="web",
    title=TITLE,
    lowering=_lowering,
    backend=Emulation(HOST, "WebGpu"),
    support=Support(
        lacking_precisions={
            **dict.fromkeys(
                ("fp8", "fp8_weight"), "WebGPU has no float8, and WASM only emulates it"
            ),
            "bf16": "neither WASM nor WebGPU has bfloat16 kernels",
            "w8a16": "WebGPU has no 16-bit integers, and WASM only emulates them",
        },
        opsets=range(1, 27),
        refused_ops=words("ImageDecoder"),
        domains=dict.fromkeys(("ai.onnx.ml", "com.microsoft")),
        refused_types=frozenset(
            {_T.BFLOAT16, *FP4_TYPES, *(x.onnx_type for x in FORMATS.values() if x.is_float)}
        ),
        block_sizes=BLOCK_SIZES,
        has_half_scales=False,
        overrides_defaults=False,
    ),
    # WASM has the CPU provider's integer kernels. Its rates do not follow the CPU that converts.
    kernels=replace(
        _CPU, slow_precisions={}, rates=dict.fromkeys((*_CPU.rates, "arm", "other"), _WASM)
    ),
    rules=RULES,
    preparation=Preparation(
        passes=lambda: [ReplaceSums(), StateKernels()], fastest_opset=NEWEST_GPU_OPSET
    ),
)
