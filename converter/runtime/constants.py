"""Computing ahead of time what depends on constants alone, so that weights show as weights.

onnxsim cannot do this part: it sees no large weight, and folds nothing in a subgraph.
"""

import logging
import math
from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from onnxq.passes.core.editor import Editor
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import inputs_of, is_constant, is_op, name_of, shape_of, subgraphs_of
from onnxq.runtime.session import Runtime
from onnxq.runtime.slices import Slice

logger = logging.getLogger(__name__)

# A result may have this many values more than its sources before it bloats the file.
_GROWTH = 4096
_GROWING_OPS = ("ConstantOfShape", "Expand", "OneHot", "Pad", "Range", "Resize", "Tile")
_KEPT_OPS = ("Bernoulli", "DequantizeLinear", "Dropout", "Multinomial")


def fold_constants(
    model: ir.Model,
    runtime: Runtime,
    label: str,
    kept: Collection[str] = (),
    growth: float = _GROWTH,
) -> None:
    """Store each such tensor, unless it outgrows its sources by `growth` or one is `kept`."""
    editor = Editor(model)
    for graph in list(model.graphs()):
        nodes = _foldable(graph, kept, growth)
        inside = set(nodes)
        made = (value for node in nodes for value in node.outputs)
        results = [value for value in made if not inside.issuperset(value.consumers())]
        if not results:
            continue
        piece = Slice(model, nodes, results, lambda m: runtime.open_as_written(m, "them"))
        try:
            contents = piece.run({})
        except OnnxqError as error:  # A branch that never runs may well be unable to.
            logger.warning(
                "The constants in the graph %r of %s are not folded, so a weight that is computed "
                "from them stays in float. %s",
                graph.name,
                label,
                str(error).partition(" Check that")[0],
            )
            continue
        for value, content in contents.items():
            assert value.dtype is not None
            stored = np.asarray(content, value.dtype.numpy())
            constant = editor.constant(graph[0], name_of(value), stored)
            value.shape = constant.shape
            editor.replace(value, constant)
    editor.sweep()


def _foldable(graph: ir.Graph, kept: Collection[str], growth: float) -> list[ir.Node]:
    sizes: dict[ir.Value, float] = {}
    nodes = []
    for node in filter(_is_pure, graph):
        inputs = inputs_of(node)
        if not all((is_constant(v) and v.name not in kept) or v in sizes for v in inputs):
            continue
        allowed = sum(sizes[v] if v in sizes else math.prod(shape_of(v)) for v in inputs)
        unknown = math.inf if is_op(node, *_GROWING_OPS) else allowed
        counts = [
            math.prod(value.shape.numpy()) if value.shape and value.shape.is_static() else unknown
            for value in node.outputs
        ]
        if max(counts) <= allowed + growth:
            sizes.update(zip(node.outputs, counts, strict=True))
            nodes.append(node)
    return nodes


def _is_pure(node: ir.Node) -> bool:
    return (
        node.domain == ""
        and not is_op(node, *_KEPT_OPS)
        and not node.op_type.startswith("Random")
        and not any(subgraphs_of(node))
        and all(
            isinstance(value.type, ir.TensorType)
            and value.dtype != ir.DataType.STRING
            and not value.is_graph_output()
            for value in node.outputs
        )
    )
