"""The two towers of a model such as CLIP, as graphs of their own.

They are cut from the graph that holds both, so each has exactly the nodes that were verified.
"""

import onnx_ir as ir

from onnxq.data.inputs import PIXELS
from onnxq.passes.core.editor import Editor, is_read
from onnxq.passes.core.graph import name_of

TOWERS = {"text_model.onnx": "text_embeds", "vision_model.onnx": "image_embeds"}
"""The file that transformers.js loads for each, and its output."""


def towers_of(model: ir.Model) -> dict[str, ir.Model]:
    """Return nothing for any other kind of model."""
    ends = {*map(name_of, (*model.graph.inputs, *model.graph.outputs))}
    if not ends >= {PIXELS, "input_ids", *TOWERS.values()}:
        return {}
    return {file: _leading_to(output, model.clone()) for file, output in TOWERS.items()}


def _leading_to(output: str, model: ir.Model) -> ir.Model:
    graph = model.graph
    for value in [x for x in graph.outputs if x.name != output]:
        graph.outputs.remove(value)
    Editor(model).sweep()
    for value in [x for x in graph.inputs if not is_read(x)]:
        graph.inputs.remove(value)
    return model
