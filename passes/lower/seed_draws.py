"""Give each random operator a seed by its place among them, so that two models draw alike.

ONNX Runtime would seed it by its place in the whole graph, which a conversion changes. Does
nothing to an operator that has a seed.
"""

import onnx_ir as ir

from onnxq.passes.core.editor import Editor, Pass
from onnxq.passes.core.graph import is_op

RANDOM_OPS = (
    *("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform"),
    "RandomUniformLike",
)


class SeedDraws(Pass):
    def edit(self, editor: Editor) -> None:
        drawing = (node for node in editor.nodes() if is_op(node, *RANDOM_OPS))
        for number, node in enumerate(drawing, 1):
            if "seed" not in node.attributes:
                node.attributes["seed"] = ir.AttrFloat32("seed", 7919.0 * number)
                editor.modified = True
