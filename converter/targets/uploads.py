"""The copies to the GPU that onnxruntime-web's older WebGPU backend makes too early.

It queues kernels until a result is read back, yet writes an upload at once. ONNX Runtime gives an
upload the buffer of a finished tensor of the same shape, which a queued kernel may still need.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

import onnx_ir as ir

from onnxq.passes.core.graph import inputs_of, is_op

# It submits the queue at this length.
_MOST_QUEUED = 16
_VIEWS = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")

_Size = tuple[object, ...]


def early_uploads(graph: ir.Graph, is_on_gpu: Mapping[ir.Node, bool]) -> Iterator[ir.Node]:
    """Yield the nodes whose results are uploaded too early. `is_on_gpu` has all nodes that run."""
    unread = Counter(value for node in is_on_gpu for value in inputs_of(node))
    copied: set[object] = set()
    finished: list[tuple[_Size | None, int]] = []
    kernels = 0
    for node, value in _steps(graph, is_on_gpu):
        if value is None and is_on_gpu[node]:
            kernels += not is_op(node, *_VIEWS)
            unread.subtract(read := [x for x in inputs_of(node) if x.producer() in is_on_gpu])
            finished += [(_size(x), kernels) for x in read if not unread[x]]
        elif value is not None and value not in copied:
            maker = value.producer()
            assert maker is not None
            # The runtime gives each reader a DequantizeLinear of its own.
            copied |= set() if maker.op_type == "DequantizeLinear" else {value}
            queued = (size for size, at in finished if kernels - at < _MOST_QUEUED)
            if not is_on_gpu[node]:
                unread[value] -= 1
                finished.clear()
            elif (size := _size(value)) and size in queued:
                yield maker


def _steps(
    graph: ir.Graph, is_on_gpu: Mapping[ir.Node, bool]
) -> Iterator[tuple[ir.Node, ir.Value | None]]:
    """Yield each node, and before it each input that is copied for it, in the runtime's order.

    That is depth first from the outputs, with copies and then later nodes first.
    """
    place = {node: index for index, node in enumerate(graph) if node in is_on_gpu}
    last = (node for node in place if not any(x in place for x in node.successors()))
    waiting: list[tuple[ir.Node, ir.Value | None, bool]] = [(node, None, False) for node in last]
    seen = set()
    while waiting:
        node, value, is_ready = waiting.pop()
        if is_ready:
            yield node, value
        elif node not in seen:
            seen.add(node)
            waiting.append((node, None, True))
            sources = [(x, maker) for x in inputs_of(node) if (maker := x.producer()) in place]
            crosses = {x: is_on_gpu[maker] != is_on_gpu[node] for x, maker in sources}
            for source, maker in sorted(sources, key=lambda x: (crosses[x[0]], place[x[1]])):
                waiting += [(node, source, True)] * crosses[source] + [(maker, None, False)]


def _size(value: ir.Value) -> _Size | None:
    """Return what two tensors must have in common to share a buffer, if it is known."""
    sizes = [size if isinstance(size, int) else size.value for size in value.shape or ()]
    is_known = sizes and None not in sizes and value.dtype is not None
    return (value.dtype.bitwidth, *sizes) if is_known and value.dtype else None
