"""Adam, with each tensor's steps in proportion to its own size, and with loss scaling."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

import numpy as np
import torch

from onnxq.finetuning.checkpoints import Arrays
from onnxq.finetuning.network.fake_quant import as_array, as_tensor
from onnxq.finetuning.network.network import Network
from onnxq.finetuning.running.library import Tensor

# A value that accounts for less than this share of the loss has only noise for a gradient. Adam's
# usual epsilon is absolute, and would stall weights that count in steps of a grid.
_NEGLIGIBLE_SHARE = 1e-6
_LEAST_LOSS = 1e-12
# In distillation, every quantized weight is drawn towards its float value, and would end up
# flipping to and fro, which undoes GPTQ. With this pull, only a steady gradient flips one.
_DAMPING = 0.5
_BETAS = (0.9, 0.99)
_SIZE_OF_ZEROS = 0.01
_SAMPLED_VALUES = 2**16
_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


class Optimizer:
    def __init__(self, network: Network, loss: float, *, amp: bool, damps: bool) -> None:
        self._tensors = {name: x for name, x in network.tensors().items() if x.requires_grad}
        device, floor = network.ranks.device, _NEGLIGIBLE_SHARE * min(max(loss, _LEAST_LOSS), 1)
        groups = [
            {"params": [x], "size": (size := _size(name, x)), "eps": floor / size}
            for name, x in self._tensors.items()
        ]
        self._adam = torch.optim.Adam(groups, betas=_BETAS, fused=True)
        self.scaler = torch.amp.GradScaler(device.type, enabled=amp)
        self._device, self._amp = device, amp
        self._damped = {x.points: x for _, x in network.quantization.named_weights() if damps}

    def mixed_precision(self) -> AbstractContextManager[None]:
        """float16 on a GPU, and bfloat16 on a CPU."""
        context: AbstractContextManager[None] = torch.autocast(self._device.type, enabled=self._amp)
        return context

    def step(self, loss: Tensor, rate: float) -> None:
        self._adam.zero_grad()
        if loss.requires_grad:  # The samples may all have taken a branch with no weights.
            self.scaler.scale(loss).backward()
        gradients = [x.grad for x in self._tensors.values() if x.grad is not None]
        if not self._amp:
            # The slope of a root or a logarithm at 0. The scaler skips such a step by itself.
            for gradient in gradients:
                gradient.nan_to_num_(0, 0, 0)
        for group in self._adam.param_groups:
            group["lr"] = rate * group["size"]
        if gradients:
            self.scaler.step(self._adam)
            self.scaler.update()
        for group in self._adam.param_groups:
            if weight := self._damped.get(group["params"][0]):
                weight.pull_to_grid(min(_DAMPING * group["lr"], 1))

    def snapshot(self) -> Arrays:
        return {
            key: as_array(self._adam.state.get(tensor, {}).get(moment, unused))
            for key, tensor, moment, unused in self._moments()
        }

    def restore(self, snapshot: Arrays) -> None:
        for key, tensor, moment, _ in self._moments():
            self._adam.state[tensor][moment] = as_tensor(snapshot[key], self._device)

    def _moments(self) -> Iterator[tuple[str, Tensor, str, Tensor]]:
        """Yield each moment's key, its tensor, its name, and its value before any step."""
        for name, tensor in self._tensors.items():
            for moment in _MOMENTS:
                unused = tensor.new_zeros(() if moment == "step" else tensor.shape).float()
                yield f"{moment}/{name}", tensor, moment, unused


def _size(name: str, tensor: Tensor) -> float:
    """Return a typical magnitude. A scale's growth is a logarithm, so it is relative already."""
    if name.split("/")[1] == "growth" and not name.startswith("constant/"):
        return 1.0
    values = np.abs(as_array(tensor.flatten()[:: tensor.numel() // _SAMPLED_VALUES + 1]))
    # The median, since a bias may hold a mask.
    return float(np.median(values[values > 0])) if values.any() else _SIZE_OF_ZEROS
