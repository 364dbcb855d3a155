"""Checking a network against ONNX Runtime, before any training."""

from collections.abc import Iterable, Sequence
from typing import Any

import onnx_ir as ir
import torch

from onnxq.finetuning.network.fake_quant import as_array
from onnxq.finetuning.network.network import Network, Run
from onnxq.finetuning.running.kernels import untrainable
from onnxq.finetuning.running.library import Kernel, Tensor
from onnxq.finetuning.schedule import Phase
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import name_of, subgraphs_of
from onnxq.runtime.session import Runtime, Session
from onnxq.runtime.slices import Slice
from onnxq.tasks.metrics import Error, ErrorMeter

# float32 sums in another order stay far above this, and a misread attribute far below.
_SAME_DB = 50.0


def agreement(network: Network, session: Session, runs: Iterable[Run]) -> Error:
    """Return the error of the network's worst output, against a runtime's."""
    meters = [ErrorMeter() for _ in session.output_names]
    for run in runs:
        expected = session.run({name: as_array(x) for name, x in run.feed.items()})
        with torch.no_grad():
            [actual] = network([run], Phase())
        for meter, want, got in zip(meters, expected, actual, strict=True):
            meter.add(want, _plain(got))
    return min((meter.result() for meter in meters), key=lambda error: error.rank)


def require_faithful(
    network: Network, model: ir.Model, run: Run, runtime: Runtime, label: str
) -> None:
    """Refuse the first operator that PyTorch computes otherwise than ONNX Runtime."""
    if agreement(network, runtime.open(model, label), [run]).rank >= _SAME_DB:
        return

    def checked(node: ir.Node, kernel: Kernel, operands: list[Tensor]) -> list[Tensor]:
        results = kernel(*operands)
        if not any(subgraphs_of(node)):
            named = [value for value in node.outputs if name_of(value)]
            alone = Slice(model, [node], named, lambda part: runtime.open_as_written(part, label))
            expected = alone.run(
                {v: _plain(x) for v, x in zip(node.inputs, operands, strict=True) if v}
            )
            for value, result in zip(node.outputs, results, strict=False):
                if value in expected and not _is_same(expected[value], _plain(result)):
                    raise untrainable(node, "PyTorch computes it otherwise than ONNX Runtime")
        return results

    # If every node passes, the model only magnifies the last digits, and can still be trained.
    with torch.no_grad():
        network.run(run, checked)


def require_differentiable(network: Network, run: Run) -> None:
    """Refuse the first operator that PyTorch can run forwards only."""

    def checked(node: ir.Node, kernel: Kernel, operands: list[Tensor]) -> list[Tensor]:
        sources = [x for x in operands if torch.is_tensor(x) and x.requires_grad]
        results = kernel(*operands)
        sums = [x.sum() for x in results if torch.is_tensor(x) and x.requires_grad]
        try:
            if sources and sums:
                torch.autograd.grad(sums, sources, retain_graph=True, allow_unused=True)
        except RuntimeError as error:
            raise untrainable(node, "PyTorch cannot work out its gradient") from error
        return results

    network.run(run, checked)


def can_stack(network: Network, singles: Sequence[Run], stacked: Sequence[Run]) -> bool:
    """Tell whether one run of several samples gives what a run of each does.

    Declared shapes cannot tell: a fixed batch of 1 is often free inside, and a free one fixed.
    """
    try:
        with torch.no_grad():
            apart, together = (network(runs, Phase()) for runs in (singles, stacked))
    except OnnxqError:
        return False
    return len(together) == 1 and all(
        torch.is_tensor(whole) and whole.ndim and _is_joined(whole, parts)
        for whole, *parts in zip(together[0], *apart, strict=True)
    )


def _is_joined(whole: Tensor, parts: list[Tensor]) -> bool:
    return len({part.shape for part in parts}) == 1 and any(
        _is_same(_plain(torch.cat(parts, axis)), _plain(whole)) for axis in range(parts[0].ndim)
    )


def _is_same(expected: Any, actual: Any) -> bool:
    meter = ErrorMeter()
    meter.add(expected, actual)
    return meter.result().rank >= _SAME_DB


def _plain(x: Tensor) -> Any:
    return [as_array(part) for part in x] if isinstance(x, list | tuple) else as_array(x)
