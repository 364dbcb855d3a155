"""An encoder that looks up in the table of its decoder takes that as the decoder stores it.

The decoder's is fitted for the output layer too, so the two would differ and be stored twice.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxq.conversion.candidate import Candidate, Scorers
from onnxq.conversion.draft import Draft
from onnxq.conversion.pipeline import Pipeline
from onnxq.conversion.result import Conversion
from onnxq.conversion.rewrite import rewrite
from onnxq.io.save import most_saved_size
from onnxq.passes.core.graph import Array, array_of, is_op, name_of, nodes_by_name, operand
from onnxq.passes.core.weights import is_weight, size_of


class Encoding(Pipeline):
    """It keeps its choice, for the decoder to change. Its tables count as the decoder's."""

    def count_weights(self) -> int:
        lookups = (node for node in self.original.named.model.graph if is_op(node, "Gather"))
        tables = {*filter(is_weight, (operand(node, 0) for node in lookups))}
        return super().count_weights() - sum(map(size_of, tables))

    def size_of(self, draft: Draft, model: ir.Model) -> int:
        return most_saved_size(model, external=True) - sum(
            x.size for x in _tables_of(draft).values()
        )

    def conclude(
        self, chosen: Candidate, scorers: Scorers, *, may_differ: bool = False
    ) -> Conversion:
        self.chosen, self.result = chosen, super().conclude(chosen, scorers, may_differ=may_differ)
        return self.result


class Decoding(Pipeline):
    """Its verdict is of the encoder as that will be saved."""

    encoding: Encoding
    converted: dict[str, ir.Model]
    """The graphs that it runs with, by the labels of their originals."""

    def size_of(self, draft: Draft, model: ir.Model) -> int:
        own, encoder = _tables_of(draft).values(), self.encoding.chosen.draft
        is_alike = encoder.plan.precision == draft.plan.precision
        apart = (
            rows
            for rows in _tables_of(encoder).values()
            if not (is_alike and any(np.array_equal(rows, other) for other in own))
        )
        return most_saved_size(model, external=True) + sum(rows.size for rows in apart)

    def conclude(
        self, chosen: Candidate, scorers: Scorers, *, may_differ: bool = False
    ) -> Conversion:
        encoding = self.encoding
        if model := _with_tables_of(encoding.chosen, chosen):
            self.converted[encoding.original.source.label] = encoding.result.graph = model
            chosen.scores.clear()
        return super().conclude(chosen, scorers, may_differ=may_differ)


def _with_tables_of(encoder: Candidate, decoder: Candidate) -> ir.Model | None:
    """Return None if the two have no quantized table in common."""
    fitted, theirs = decoder.fitted.tables, _tables_of(decoder.draft)
    taken = {
        name: fitted[other]
        for name, rows in _tables_of(encoder.draft).items()
        for other in theirs.keys() & fitted.keys()
        if name not in encoder.fitted.tables and np.array_equal(rows, theirs[other])
        # Blocks need the opset that the encoder has for its own.
        if not fitted[other].block_size or encoder.plan.precision == decoder.plan.precision
    }
    if not taken:
        return None
    weights, draft = replace(encoder.fitted, tables=encoder.fitted.tables | taken), encoder.draft
    return rewrite(draft.model, encoder.plan, weights, draft.rescalings)


def _tables_of(draft: Draft) -> dict[str, Array]:
    nodes = nodes_by_name(draft.model)
    tables = {operand(nodes[name], 0) for name in draft.plan.embeddings}
    return {name_of(table): array_of(table) for table in tables}
