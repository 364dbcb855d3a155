"""The copies to the GPU that onnxruntime-web's older WebGPU backend makes too early.

It queues kernels until a result is read back, yet writes an upload at once. ONNX Runtime gives an
upload the buffer of a finished tensor of the same shape, which a queued kernel may still need.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

import onnx_ir as ir

from onnxq.passes.core.graph import inputs_of, is_constant, is_op

# It submits the queue at this length.
_MOST_QUEUED = 16
_VIEWS = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")

_Size = tuple[object, ...]


def early_uploads(graph: ir.Graph, is_on_gpu: Mapping[ir.Node, bool]) -> Iterator[ir.Node]:
    """Yield the GPU nodes whose input is uploaded too early. `is_on_gpu` has all nodes that run."""
    # Whether each tensor is made on the GPU. An input that only the GPU reads is there beforehand.
    homes = {value: is_on_gpu[node] for node in is_on_gpu for value in node.outputs}
    fed = (value for value in graph.inputs if not is_constant(value))
    homes |= {x: False for x in fed if not all(map(is_on_gpu.get, x.consumers()))}
    unread = Counter(x for node in is_on_gpu if is_on_gpu[node] for x in inputs_of(node))
    copied: set[ir.Value] = set()
    finished: list[tuple[_Size | None, int]] = []
    kernels = 0
    for node, value in _steps(is_on_gpu, homes):
        if value is None and is_on_gpu[node]:
            kernels += not is_op(node, *_VIEWS)
            unread.subtract(read := [x for x in inputs_of(node) if x in homes])
            finished += [(_size(x), kernels) for x in read if not unread[x]]
        elif value is not None and value not in copied:
            # The runtime gives each reader a DequantizeLinear of its own.
            if not ((maker := value.producer()) and maker.op_type == "DequantizeLinear"):
                copied.add(value)
            queued = (size for size, at in finished if kernels - at < _MOST_QUEUED)
            if not is_on_gpu[node]:
                finished.clear()
            elif (size := _size(value)) and size in queued:
                yield node


def _steps(
    is_on_gpu: Mapping[ir.Node, bool], homes: Mapping[ir.Value, bool]
) -> Iterator[tuple[ir.Node, ir.Value | None]]:
    """Yield each node, and before it each input that is copied for it, in the runtime's order.

    That is depth first from the outputs, with copies and then later nodes first.
    """
    place: dict[ir.Node | None, int] = {node: index for index, node in enumerate(is_on_gpu)}
    last = (node for node in is_on_gpu if not any(x in place for x in node.successors()))
    waiting: list[tuple[ir.Node, ir.Value | None, bool]] = [(node, None, False) for node in last]
    seen = set()
    while waiting:
        node, value, is_ready = waiting.pop()
        if is_ready:
            yield node, value
        elif node not in seen:
            seen.add(node)
            waiting.append((node, None, True))
            crosses = {x: homes[x] != is_on_gpu[node] for x in inputs_of(node) if x in homes}
            for source in sorted(crosses, key=lambda x: (crosses[x], place.get(x.producer(), 0))):
                waiting += [(node, source, True)] * crosses[source]
                waiting += [(maker, None, False)] if (maker := source.producer()) else []


def _size(value: ir.Value) -> _Size | None:
    """Return what two tensors must have in common to share a buffer, if it is known."""
    sizes = [size if isinstance(size, int) else size.value for size in value.shape or ()]
    is_known = sizes and None not in sizes and value.dtype is not None
    return (value.dtype.bitwidth, *sizes) if is_known and value.dtype else None
