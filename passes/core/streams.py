"""Residual streams: the tensors that must all turn when the input of a norm is rotated.

A stream ends at the weights that write and read it. Anywhere else, it needs a product of its own.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import onnx_ir as ir

from onnxq.passes.core.channel_flow import (
    ChannelFlow,
    Gain,
    Slot,
    is_fused_norm,
    is_invariant,
    is_plain_product,
    is_square_sum,
)
from onnxq.passes.core.graph import (
    MOVING_OPS,
    array_of,
    is_constant,
    is_float32,
    is_op,
    maker_at,
    operand,
    reachable,
    shape_of,
)
from onnxq.passes.core.layers import Layer
from onnxq.passes.core.weights import Tie, Ties, is_weight, size_of


@dataclass(frozen=True)
class Turn:
    """A rotation of a constant along one axis, after it has taken in a gain."""

    slot: Slot
    axis: int
    gain: Gain | None = None


def is_norm(node: ir.Node) -> bool:
    return is_fused_norm(node) or is_square_sum(node)


class Stream:
    """A weight in `fixed` may not change, and one in `gainless` may take in no gain."""

    def __init__(
        self,
        norms: Iterable[ir.Node],
        flow: ChannelFlow,
        fixed: frozenset[ir.Value] = frozenset(),
        gainless: frozenset[ir.Value] = frozenset(),
    ) -> None:
        self._flow, self._fixed, self._gainless = flow, fixed, gainless
        self.width = flow.width
        self.tensors: dict[ir.Value, int] = {}
        """Those that are rotated, each with its axis of channels."""
        self.changed: list[ir.Value] = []
        """Those that will hold something else, such as a norm's result without its gain."""
        self.writers: dict[Turn, None] = {}
        self.readers: dict[Turn, None] = {}
        self.entries: list[ir.Value] = []
        """Tensors that come in unrotated."""
        self.exits: dict[ir.Value, list[Slot]] = {}
        """Tensors that these readers, or the graph's caller, need unrotated."""
        self.gains: dict[Gain, str] = {}
        """Each is "folded" into weights, or becomes a product: a "bridge" to more, or an "exit"."""
        self._bridged: set[ir.Value] = set()
        members = reachable([operand(norm, 0) for norm in norms], self._visit)
        self.tensors |= {value: -1 for value in members if value not in self.entries}

    @classmethod
    def sharing(cls, norms: list[ir.Node], flow: ChannelFlow, ties: Ties) -> Self:
        """Return the stream of these norms in which every weight that is stored once stays so."""
        fixed = gainless = frozenset[ir.Value]()
        while True:
            stream = cls(norms, flow, fixed, gainless)
            if torn := stream._torn(ties, minds_gains=False):
                fixed |= torn
            elif torn := stream._torn(ties, minds_gains=True):
                gainless |= torn
            else:
                return stream

    @property
    def added_products(self) -> int:
        exits = self.exits.keys() - self.entries
        return len(self.entries) + len(exits) + sum(x != "folded" for x in self.gains.values())

    @property
    def turns(self) -> list[Turn]:
        return [*self.writers, *self.readers]

    def stays_shared(self, constant: ir.Value) -> bool:
        """Tell a weight from a bias or the like, of which each reader may get its own copy."""
        return is_weight(constant) and size_of(constant) > self.width

    def _torn(self, ties: Ties, *, minds_gains: bool) -> set[ir.Value]:
        """Return the weights whose uses, or whose copies' uses, would not all change alike."""
        changes: dict[Slot, set[object]] = defaultdict(set)
        copies: dict[ir.Value, set[ir.Value]] = defaultdict(set)
        for value, tie in ties.items():
            copies[tie.source].add(value)
        torn: set[ir.Value] = set()
        turns = {x: value for x in self.turns if self.stays_shared(value := operand(*x.slot))}
        for turn, value in turns.items():
            is_transposed = ties.get(value, Tie(value)).is_transposed
            gain = minds_gains and turn.gain and array_of(operand(*turn.gain.factors)).tobytes()
            changes[turn.slot].add((1 - turn.axis if is_transposed else turn.axis, gain or None))
        for value in set(turns.values()):
            alike = copies[ties[value].source] if value in ties else {value}
            kinds = {frozenset(changes[use.node, use.idx]) for x in alike for use in x.uses()}
            if len(kinds) > 1 or any(x.is_graph_output() for x in alike):
                torn |= alike
        return torn

    def _visit(self, value: ir.Value) -> list[ir.Value]:
        found = [] if value in self._bridged else self._follow_maker(value)
        if value.is_graph_output():
            self.exits[value] = []
        for node, index in value.uses():
            slots, results = self._joined_by(node)
            gain = self._flow.gain_of(node)
            if index in slots:
                found += [*self._operands(node, slots), *results]
            if gain and (index in slots or is_op(node, "Mul")):
                found += self._follow_gain(gain)
            elif self._is_reader(node, index):
                self._read(node, None)
            elif is_invariant(node):
                self.changed += node.outputs if is_square_sum(node) else ()
            elif index not in slots:
                self.exits.setdefault(value, []).append((node, index))
        return found

    def _joined_by(self, node: ir.Node) -> tuple[list[int], list[ir.Value]]:
        is_free = self._fixed.isdisjoint(node.inputs)
        return self._flow.joined_by(node) if is_free else ([], [])

    def _operands(self, node: ir.Node, slots: list[int]) -> list[ir.Value]:
        """Rotate the stored ones, and return the others."""
        stored = [slot for slot in slots if is_constant(node.inputs[slot])]
        self.writers |= {Turn((node, i), len(shape_of(operand(node, i))) - 1): None for i in stored}
        return [operand(node, slot) for slot in slots if slot not in stored]

    def _follow_maker(self, value: ir.Value) -> list[ir.Value]:
        maker = value.producer()
        slots, results = self._joined_by(maker) if maker else ([], [])
        if maker and value in results:
            return [*self._operands(maker, slots), *results]
        if not (maker and (self._write(maker) or self._write_patches(maker))):
            self.entries.append(value)
        return []

    def _write(self, node: ir.Node) -> bool:
        """Take in a product, which may have a gain behind it, as in LayerScale."""
        gain, inner = self._flow.gain_of(node) if is_op(node, "Mul") else None, []
        if gain:
            gain, inner = Gain(gain.factors, None), [operand(node, 1 - gain.factors[1])]
            if is_op(add := inner[0].producer(), "Add"):
                inner += [x for x in add.inputs if x and not is_constant(x)][:1]
        product = inner[-1].producer() if inner else node
        if not (product and self._is_free(product) and all(map(_is_private, inner))):
            return False
        layer = Layer(product)
        has_bias = layer.bias is not None and (len(inner) > 1 or not is_op(product, "MatMul"))
        if len(inner) > 1 and not (has_bias and is_op(product, "MatMul")):
            return False
        if gain and layer.weight in self._gainless:
            return False
        self._write_with(layer, has_bias, gain)
        self.changed += inner
        self.gains |= {gain: "folded"} if gain else {}
        return True

    def _write_patches(self, node: ir.Node) -> bool:
        """Take in a Conv whose pixels become tokens."""
        order = node.attributes.get_ints("perm", ()) if is_op(node, "Transpose") else ()
        if not order or order[-1] != 1:
            return False
        inner, reshape = [operand(node, 0)], maker_at(node, 0, "Reshape")
        if reshape and _keeps_planes(operand(reshape, 0), inner[0], self.width):
            inner.append(operand(reshape, 0))
        if not is_op(conv := inner[-1].producer(), "Conv") or not all(map(_is_private, inner)):
            return False
        layer = Layer(conv)
        is_free = is_float32(layer.weight) and layer.weight not in self._fixed
        if not (is_free and layer.groups == 1 and layer.bias_slot):
            return False
        self._write_with(layer, layer.bias is not None, None)
        self.tensors |= dict.fromkeys(inner, 1)
        return True

    def _write_with(self, layer: Layer, has_bias: bool, gain: Gain | None) -> None:
        self.writers[Turn((layer.node, 1), layer.weight_axis or 0, gain)] = None
        if has_bias and layer.bias_slot and layer.bias:
            self.writers[Turn(layer.bias_slot, len(shape_of(layer.bias)) - 1, gain)] = None

    def _follow_gain(self, gain: Gain) -> list[ir.Value]:
        def is_carrier(node: ir.Node) -> bool:
            is_linear = is_op(node, "Cast", "Div", "Mul", *MOVING_OPS - {"Where"})
            return is_linear and len(self._joined_by(node)[0]) == 1

        def carried(value: ir.Value) -> list[ir.Value]:
            return [x for node in value.consumers() if is_carrier(node) for x in node.outputs]

        if gain in self.gains:
            return []
        behind = reachable([gain.result], carried)
        uses = [use for value in behind for use in value.uses() if not is_op(use.node, "Shape")]
        ends = [use for use in uses if not is_carrier(use.node)]
        self.changed += {node.outputs[0] for node, _ in gain.slots} - {gain.result}
        if any(x.is_graph_output() for x in behind) or not all(self._is_reader(*x) for x in ends):
            self.gains[gain] = "exit"
            return []
        scales_bias = gain.bias and any(is_op(node, "Div", "Mul") for node, _ in uses)
        if scales_bias or any(node.inputs[1] in self._gainless for node, _ in ends):
            self.gains[gain] = "bridge"
            self._bridged.add(gain.result)
            return [gain.result]
        self.gains[gain] = "folded"
        self.changed += behind
        for node, _ in ends:
            self._read(node, gain)
        return []

    def _is_free(self, product: ir.Node) -> bool:
        return is_plain_product(product) and product.inputs[1] not in self._fixed

    def _is_reader(self, node: ir.Node, index: int) -> bool:
        return index == 0 and self._is_free(node)

    def _read(self, product: ir.Node, gain: Gain | None) -> None:
        self.readers[Turn((product, 1), Layer(product).summed_axis or 0, gain)] = None


def _is_private(value: ir.Value) -> bool:
    readers = [node for node, _ in value.uses() if not is_op(node, "Shape")]
    return len(readers) == 1 and not value.is_graph_output()


def _keeps_planes(maps: ir.Value, flat: ir.Value, width: int) -> bool:
    """Tell whether a Reshape leaves the batch and the channels as they are."""
    if maps.shape is None or flat.shape is None or len(flat.shape) < 2 or flat.shape[1] != width:
        return False
    before, after = (
        math.prod(x if isinstance(x, int) else 0 for x in v[1:]) for v in (maps.shape, flat.shape)
    )
    if before and after:
        return before == after
    return maps.shape[0] == flat.shape[0] and not flat.shape.is_unknown_dim(0)
