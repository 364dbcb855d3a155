"""If, Loop and Scan, whose bodies run in PyTorch too, so that the layers in them train."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count

import onnx_ir as ir
import torch

from onnxq.finetuning.running.library import Tensor
from onnxq.runtime.tracer import scan_layouts

Bodies = Mapping[str, Callable[[Sequence[Tensor]], list[Tensor]]]
"""The graphs of a node by attribute, each as a function of its inputs."""


def run_if(node: ir.Node, bodies: Bodies, condition: Tensor) -> list[Tensor]:
    return bodies["then_branch" if condition else "else_branch"](())


def run_loop(
    node: ir.Node, bodies: Bodies, trips: Tensor = None, condition: Tensor = None, *start: Tensor
) -> list[Tensor]:
    state, rows = list(start), []
    goes_on = torch.tensor(True) if condition is None else condition
    for turn in count() if trips is None else range(int(trips)):
        if not goes_on:
            break
        goes_on, *results = bodies["body"]([torch.tensor(turn), goes_on, *state])
        state = results[: len(state)]
        rows.append(results[len(state) :])
    if not rows:
        return state + [torch.zeros(0) for _ in node.outputs[len(state) :]]
    return state + [torch.stack(column) for column in zip(*rows, strict=True)]


def run_scan(node: ir.Node, bodies: Bodies, *operands: Tensor) -> list[Tensor]:
    carried = len(operands) - node.attributes["num_scan_inputs"].as_int()
    state, scanned, rows = list(operands[:carried]), operands[carried:], []
    slices = [x.unbind(axis)[::order] for x, axis, order in scan_layouts(node, "input", scanned)]
    for parts in zip(*slices, strict=True):
        results = bodies["body"]([*state, *parts])
        state = results[:carried]
        rows.append(results[carried:])
    columns = scan_layouts(node, "output", list(zip(*rows, strict=True)))
    return state + [torch.stack(column[::order], axis) for column, axis, order in columns]


CONTROL_FLOW: dict[str, Callable[..., list[Tensor]]] = {
    "If": run_if,
    "Loop": run_loop,
    "Scan": run_scan,
}
