"""The graphs of a model in turn, each with its share of `--max-size`."""

import logging
from collections.abc import Iterator

import onnx_ir as ir

from onnxq.conversion.budgeting.bits import TooLargeError
from onnxq.conversion.draft import Draft
from onnxq.conversion.pipeline import Pipeline
from onnxq.conversion.result import Conversion
from onnxq.generation.graphs import Graphs
from onnxq.generation.towers import towers_of
from onnxq.io.save import saved_size

logger = logging.getLogger("onnxq")


class WithTowers(Pipeline):
    """A folder holds any towers of its graph as well."""

    def size_of(self, draft: Draft, model: ir.Model) -> int:
        return super().size_of(draft, model) + sum(map(saved_size, towers_of(model).values()))


def run_in_turn(graphs: Graphs, pipelines: list[Pipeline]) -> Iterator[Conversion]:
    """It empties `pipelines`. Shares follow the weights, and what one leaves goes to the next."""
    limit, spent = pipelines[0].asked.max_size, 0
    weights = [max(x.count_weights(), 1) for x in pipelines] if limit else []
    total = sum(weights)
    for graph in graphs.models:
        if len(graphs.models) > 1:
            logger.info("Converting %s.", graphs.place_of(graph))
        own = pipelines.pop(0)
        if not limit:
            yield own.run()
            continue
        share = max((limit - spent) * weights[0] // sum(weights), 1)
        try:
            yield own.run(share, may_take_more=bool(pipelines))
        except TooLargeError as error:
            # The earlier graphs would take their share of any more, too.
            lacking = (spent + error.size - limit) * total // weights[0]
            raise TooLargeError(limit, limit + lacking + 1) from None
        spent += own.size
        del weights[0]
