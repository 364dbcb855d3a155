"""Fake quantization, which gradients pass through, with scales that can be learned."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from onnxq.conversion.fitting.saturation import Neighbours
from onnxq.conversion.fitting.scales import parameters_for
from onnxq.finetuning.running.library import Tensor
from onnxq.passes.core.block_scales import storable_scales
from onnxq.passes.core.dynamic_blocks import CODE_TYPE
from onnxq.passes.core.formats import NumberFormat, format_of
from onnxq.passes.core.graph import Array
from onnxq.passes.core.layers import Layer
from onnxq.passes.core.quantization import FittedWeight, QuantSpec, broadcast

_HALF = format_of(ir.DataType.FLOAT16)
_EXPONENT_BITS = 0x7F800000
_SMALLEST_HALF = 2.0**-24
_TINY = torch.finfo(torch.float32).tiny
# How far each observed batch moves a range.
_MOMENTUM = 0.05


def as_array(tensor: Tensor) -> Array:
    """Return a copy that later steps do not change."""
    return np.array(tensor.detach().cpu().numpy(), order="C")


def as_tensor(array: Array, device: torch.device) -> Tensor:
    return torch.from_numpy(np.array(array, order="C")).to(device)


class _StraightThrough(torch.autograd.Function):  # type: ignore[misc]
    """Rounds, and hands the gradient on as if it had not."""

    @staticmethod
    def forward(context: object, x: Tensor, grid: NumberFormat) -> Tensor:
        if not grid.is_float:
            return x.round()
        # PyTorch cannot cast to every narrow float. Within an octave, the points are evenly spaced.
        octave = (x.float().view(torch.int32) & _EXPONENT_BITS).view(torch.float32)
        step = octave.clamp_(min=float(grid.onnx_type.tiny)).mul_(float(grid.onnx_type.eps))
        return (x / step).round_().mul_(step)

    @staticmethod
    def backward(context: object, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


def nearest(steps: Tensor, grid: NumberFormat) -> Tensor:
    """Return the nearest grid points of values that lie within the grid."""
    return _StraightThrough.apply(steps, grid)


class _LearnedStep(torch.autograd.Function):  # type: ignore[misc]
    """Rounds to multiples of a scale, with the gradients of LSQ (Esser et al.).

    Autograd finds the same ones, but takes longer over them than over the convolutions.
    """

    @staticmethod
    def forward(
        context: Any, x: Tensor, scale: Tensor, ends: tuple[float, float], grid: NumberFormat
    ) -> Tensor:
        steps = x / scale
        points = steps.clamp(*ends)
        points = nearest(points, grid) if grid.is_float else points.round_()
        context.save_for_backward(steps, points)
        context.ends = ends
        return points * scale

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        steps, points = context.saved_tensors
        unclipped = torch.ops.aten.hardtanh_backward(gradient, steps, *context.ends)
        if not context.needs_input_grad[1]:
            return unclipped, None, None, None
        return unclipped, (points * gradient).addcmul_(unclipped, steps, value=-1).sum(), None, None


class Scale:
    """`base × exp(growth)`: it stays positive, and a step changes it in proportion."""

    def __init__(self, start: Array | float, device: torch.device, *, is_half: bool) -> None:
        self.base = as_tensor(np.asarray(start, np.float32), device)
        self.growth = torch.nn.Parameter(torch.zeros_like(self.base))
        self.is_half = is_half

    def value(self, *, learns: bool = False) -> Tensor:
        scale = self.base * (self.growth if learns else self.growth.detach()).exp()
        return nearest(scale.clamp(_SMALLEST_HALF, _HALF.highest), _HALF) if self.is_half else scale


class FakeQuantActivation:
    """QuantizeLinear and DequantizeLinear."""

    def __init__(
        self, grid: NumberFormat, scale: Scale, zero_point: int, *, is_fixed: bool = False
    ) -> None:
        self.grid, self.scale, self.is_fixed = grid, scale, is_fixed
        self.offset = torch.tensor(float(zero_point), device="cpu")
        """The zero point before rounding, which would swallow an observer's small moves."""
        # QuantizeLinear saturates at the ends of the type, which for int8 is -128.
        whole = format_of(grid.onnx_type)
        self._ends = whole.lowest, whole.highest

    def __call__(self, x: Tensor, *, learns: bool) -> Tensor:
        ends = tuple(float(end) - round(float(self.offset)) for end in self._ends)
        scale = self.scale.value(learns=learns and not self.is_fixed)
        return _LearnedStep.apply(x.float(), scale, ends, self.grid)

    @property
    def step(self) -> Tensor:
        return self.scale.value()

    def follow(self, low: float, high: float) -> None:
        """Move the range a little towards one that was just observed."""
        if self.is_fixed:
            return
        scale, zero = float(self.scale.value()), float(self.offset)
        covered = np.array([self.grid.lowest - zero, self.grid.highest - zero]) * scale
        peak = max(-low, high)
        seen = np.array([-peak, peak] if self.grid.is_symmetric else [min(low, 0), max(high, 0)])
        ends = covered + _MOMENTUM * (seen - covered)
        base, _ = parameters_for(ends[0], ends[1], self.grid, is_half=self.scale.is_half)
        self.scale.base.fill_(float(base))
        self.scale.growth.data.zero_()
        if not self.grid.is_symmetric:
            self.offset.fill_(float(self.grid.lowest - ends[0] / base))


@dataclass(frozen=True)
class Converted:
    """A quantized tensor, read in another unsigned format of the same range."""

    source: FakeQuantActivation
    grid: NumberFormat

    @property
    def step(self) -> Tensor:
        return self.source.step * (self.source.grid.highest / self.grid.highest)

    def __call__(self, x: Tensor) -> Tensor:
        _, zero = self.grid.spanning(self.source.grid, 1, round(float(self.source.offset)))
        ends = (-float(zero), self.grid.highest - float(zero))
        return _LearnedStep.apply(x.float(), self.step, ends, self.grid)


def fake_quantize_dynamic(x: Tensor, grid: NumberFormat, samples: int) -> Tensor:
    """DynamicQuantizeLinear, with a range for each sample, as when they are run one by one."""
    if not x.numel():
        return x
    rows = x.float().reshape(1 if x.ndim == 0 or len(x) % samples else samples, -1)
    low, high = rows.detach().aminmax(dim=1, keepdim=True)
    low, high = low.clamp(max=0), high.clamp(min=0)
    scale = ((high - low) / grid.highest).clamp(min=_TINY)
    zero = (-low / scale).round()
    return (nearest(rows / scale, grid).clamp(-zero, grid.highest - zero) * scale).reshape(x.shape)


def fake_quantize_blocks(x: Tensor, spec: QuantSpec) -> Tensor:
    """Each block of the last axis gets its own scale, under an outer one that is not learned."""
    assert spec.outer is not None
    grid, codes, outer = spec.format, format_of(CODE_TYPE), float(spec.outer)
    blocks = x.float().reshape(-1, spec.block_size)
    wanted = blocks.detach().abs().amax(1, keepdim=True) / grid.highest / outer
    scale = nearest(wanted.clamp(max=codes.highest), codes) * outer
    # The scale follows the block, so clipping is only the rounding of a code: the gradient passes.
    steps = (blocks.detach() / scale.clamp(min=_TINY)).clamp(grid.lowest, grid.highest)
    return ((nearest(steps, grid) * scale) + (blocks - blocks.detach())).reshape(x.shape)


class FakeQuantWeight:
    """A weight as unrounded grid points and scales.

    The points are learned in units of the grid, so a change of scale keeps calibration's rounding.
    """

    def __init__(self, fitted: FittedWeight, grid: NumberFormat, scale: Scale) -> None:
        self._fitted, self._grid, self.scale = fitted, grid, scale
        device = scale.base.device
        self.points = torch.nn.Parameter(as_tensor(fitted.values.astype(np.float32), device))
        zero_point = np.zeros_like(fitted.scale) if fitted.zero_point is None else fitted.zero_point
        self.zero_point = as_tensor(zero_point.astype(np.float32), device)
        self._outer = None if fitted.outer is None else as_tensor(fitted.outer, device)

    def value(self, *, learns_scale: bool) -> Tensor:
        points = nearest(self.points, self._grid)
        if not self._grid.is_symmetric:
            points = points - self._broadcast(self.zero_point)
        return points * self._broadcast(self._stored_scale(learns=learns_scale))

    def keep_restored_scales(self) -> None:
        """A checkpoint from before two-level scales goes on with its float ones."""
        kind, base = self._fitted.scale_type, as_array(self.scale.base)
        is_optional = kind is not None and kind.is_optional
        if is_optional and (storable_scales(kind, base, self._fitted.outer) != base).any():
            self._fitted = replace(self._fitted, outer=None, scale_type=None)

    def keep_on_grid(self) -> None:
        self.points.data.clamp_(self._grid.lowest, self._grid.highest)

    def pull_to_grid(self, share: float) -> None:
        self.keep_on_grid()
        self.points.data.lerp_(nearest(self.points.data, self._grid), share)

    def limit_pairs(self, layer: Layer, neighbours: Neighbours) -> None:
        """Pull in the pairs of points that would saturate an integer kernel."""
        before = layer.as_matrix(as_array(nearest(self.points, self._grid)))
        after = before.copy()
        neighbours.limit(after)
        self.points.data += as_tensor(layer.from_matrix(after - before), self.points.device)

    def fitted(self) -> FittedWeight:
        return replace(
            self._fitted,
            values=self._grid.store(as_array(nearest(self.points, self._grid))),
            scale=as_array(self._stored_scale()),
            zero_point=None
            if self._grid.block_size
            else self._grid.store(as_array(self.zero_point)),
        )

    def _stored_scale(self, *, learns: bool = False) -> Tensor:
        """Two-level scales move from code to code, under the outer scale that they began with."""
        kind = self._fitted.scale_type
        # Powers of two stay: one step would double a whole block.
        scale = self.scale.value(learns=learns and not (kind and kind.outer is None))
        if kind is None:
            return scale
        steps = (scale.abs() / self._outer).clamp(kind.least, kind.highest)
        return nearest(steps, format_of(ir.DataType[kind.onnx_name])) * self._outer * scale.sign()

    def _broadcast(self, numbers: Tensor) -> Tensor:
        axis, block_size = self._fitted.axis, self._fitted.block_size
        return broadcast(numbers, self.points.shape, axis, block_size, torch.repeat_interleave)


def fake_quantize_bias(
    bias: Tensor, source: FakeQuantActivation | Converted, weight: FakeQuantWeight
) -> Tensor:
    """An integer kernel adds its bias in whole steps of its products."""
    step = source.step * weight.scale.value()
    dequantized = (bias.detach().double() / step).round().float() * step
    return bias + (dequantized - bias.detach()).nan_to_num(0, 0, 0)
