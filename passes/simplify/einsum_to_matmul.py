"""Write an Einsum of a computed tensor and a weight as a MatMul, which keeps the node's name.

Does nothing where the weight has a batch axis, where an axis is repeated, broadcast or summed on
one side only, or where an ellipsis stands for an unknown number of axes.
"""

import math
from collections import Counter

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import inputs_of, is_constant, rank_of, shape_of
from onnxq.passes.core.weights import is_weight

# Labels for the axes under an ellipsis. An equation has only letters.
_SPARE_LABELS = "0123456789"


class EinsumToMatMul(Pass):
    def edit(self, editor: Editor) -> None:
        for node in editor.nodes("Einsum"):
            source, *others = sorted(inputs_of(node), key=is_constant)
            if len(others) == 1 and is_weight(others[0]) and not is_constant(source):
                _rewrite(editor, node, source, others[0])


def _rewrite(editor: Editor, node: ir.Node, source: ir.Value, weight: ir.Value) -> None:
    if (labels := _labels(node, source, weight)) is None:
        return
    given, stored, result = labels
    sizes = dict(zip(stored, shape_of(weight), strict=True))
    rows, summed = [x for x in given if x not in stored], [x for x in given if x in stored]
    columns = [x for x in stored if x not in given]
    known = dict(zip(given, source.shape or (), strict=False))
    is_broadcast = any(1 in (sizes[x], known.get(x)) and sizes[x] != known.get(x) for x in summed)
    if not summed or not columns or is_broadcast or sorted(rows + columns) != sorted(result):
        return

    def target(*last: int) -> ir.Value:
        return editor.integers(node, f"{node.name}/shape", [0] * len(rows) + [*last])

    depth, width = (math.prod(sizes[x] for x in side) for side in (summed, columns))
    if (order := [given.index(x) for x in rows + summed]) != sorted(order):
        wish = f"{source.name}/transposed"
        source = editor.before(node, "Transpose", [source], wish, source.dtype, perm=order)
    if len(summed) > 1:
        operands = [source, target(depth)]
        source = editor.before(node, "Reshape", operands, f"{source.name}/rows", source.dtype)
    axes = [stored.index(x) for x in summed + columns]
    matrix = editor.derived(
        node, [weight], lambda w: w.transpose(axes).reshape(depth, width), shape=(depth, width)
    )
    editor.change(node, "MatMul", [source, matrix])
    product = node.outputs[0]
    if len(columns) > 1:
        shape = target(*(sizes[x] for x in columns))
        product = editor.append_to(product, "Reshape", shape, suffix="product")
        node.outputs[0].shape = None
    if (order := [(rows + columns).index(x) for x in result]) != sorted(order):
        editor.append_to(product, "Transpose", suffix="transposed", perm=order)


def _labels(node: ir.Node, source: ir.Value, weight: ir.Value) -> tuple[str, str, str] | None:
    """Return a label for each axis of the computed operand, the weight and the result."""
    terms, arrow, result = node.attributes["equation"].as_string().replace(" ", "").partition("->")
    given, stored = terms.split(",")[:: 1 if node.inputs[0] is source else -1]
    if not arrow:
        once = (x for x, count in Counter(terms).items() if count == 1 and x.isalpha())
        result = "..." * ("..." in terms) + "".join(sorted(once))
    if "..." in given:
        if (rank := rank_of(source)) is None:
            return None
        hidden = _SPARE_LABELS[: rank - len(given.replace("...", ""))]
        given, result = given.replace("...", hidden), result.replace("...", hidden)
    is_plain = all(len(set(side)) == len(side) for side in (given, stored))
    return (given, stored, result) if is_plain and len(stored) == rank_of(weight) else None
