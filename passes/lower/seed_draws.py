"""Give each random operator a seed by its place among them, so that two models draw alike.

ONNX Runtime would seed it by its place in the whole graph, which a conversion changes. Does
nothing to an operator that has a seed.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import input_at, is_op, words

_RANDOM_OPS = words("""
    Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike
""")


def draws(node: ir.Node) -> bool:
    """A Dropout does if it is told whether it trains."""
    return is_op(node, *_RANDOM_OPS) or (is_op(node, "Dropout") and input_at(node, 2) is not None)


class SeedDraws(Pass):
    def edit(self, editor: Editor) -> None:
        for number, node in enumerate(filter(draws, editor.nodes()), 1):
            if "seed" not in node.attributes:
                kind = ir.AttrInt64 if node.op_type == "Dropout" else ir.AttrFloat32
                node.attributes["seed"] = kind("seed", 7919 * number)
                editor.modified = True
