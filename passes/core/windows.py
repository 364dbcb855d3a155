"""How the kernel of a Conv or ConvTranspose lies on its input."""

from collections.abc import Sequence

import onnx_ir as ir

Pads = tuple[list[int], list[int]]
"""What comes before each spatial axis, and what comes after."""


class Window:
    def __init__(self, node: ir.Node, kernel: Sequence[int]) -> None:
        attributes, rank = node.attributes, len(kernel)
        self.strides = list(attributes.get_ints("strides") or [1] * rank)
        self.dilations = list(attributes.get_ints("dilations") or [1] * rank)
        self.spans = [(n - 1) * gap + 1 for n, gap in zip(kernel, self.dilations, strict=True)]
        self._pads = list(attributes.get_ints("pads") or [0] * 2 * rank)
        self._auto_pad = attributes.get_string("auto_pad", "NOTSET")

    def conv_pads(self, sizes: Sequence[int]) -> Pads:
        axes = zip(sizes, self.strides, self.spans, strict=True)
        return self.pads([max(span - (size % step or step), 0) for size, step, span in axes])

    def pads(self, same: list[int]) -> Pads:
        """`same` is the sum for each axis under auto_pad SAME."""
        if self._auto_pad.startswith("SAME"):
            return self.shared_out(same)
        return self._pads[: len(same)], self._pads[len(same) :]

    def shared_out(self, totals: list[int]) -> Pads:
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        return (less, more) if self._auto_pad == "SAME_UPPER" else (more, less)
