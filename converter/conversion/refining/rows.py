"""Single rows of the user's samples, and batches made of them anew."""

from collections.abc import Sequence

import numpy as np

from onnxq.data.batches import Batch
from onnxq.data.inputs import InputSpec
from onnxq.data.split import Samples
from onnxq.passes.core.graph import Array, Feed

_FEWEST_ROWS, _MOST_ROWS = 4, 160
_MOST_VALUES = 2**20


class Rows:
    """The first input tells the batch size. Inputs of another are shared by all rows."""

    def __init__(self, inputs: Sequence[InputSpec]) -> None:
        tensors = [spec for spec in inputs if spec.shape and not spec.is_sequence]
        self._fixed = tensors[0].fixed_batch if tensors else 1
        self._stacked = [spec for spec in tensors if spec.fixed_batch == self._fixed]
        self.can_batch, self.size = self._fixed != 1, self._fixed or 2

    def by_loudness(self, samples: Samples, count: int) -> list[Feed]:
        """Return about so many rows, from the quietest input to the loudest."""
        spools = [samples.calibration]
        spools += [samples.verification] if samples.verified_on == "held-out" else []
        places = [(spool, index) for spool in spools for index in range(len(spool))]
        peaks = [self._peaks(spool[index]) for spool, index in places]
        starts, every = np.cumsum([0, *map(len, peaks)]), np.concatenate(peaks)
        order = np.argsort(every, kind="stable")[
            np.count_nonzero(every == 0) if every.any() else 0 :
        ]
        if not len(order):
            return []
        values = samples.calibration[0].feed[self._stacked[0].name].size // max(len(peaks[0]), 1)
        count = max(min(count, _MOST_VALUES // max(values, 1), _MOST_ROWS), _FEWEST_ROWS)
        # The second quietest too, so that two quiet answers can be told apart.
        ranks = {min(1, len(order) - 1), *np.linspace(0, len(order) - 1, count - 1).astype(int)}
        rows = []
        for row in order[sorted(ranks)]:
            spool, index = places[place := int(np.searchsorted(starts, row, "right")) - 1]
            rows.append(self._row(spool[index].feed, row - starts[place]))
        return rows

    def alone(self, row: Feed) -> Feed:
        return self._joined([row] * (self._fixed or 1))

    def alone_and_beside(self, quiet: Feed, loud: Feed) -> tuple[Feed, Feed]:
        """Return two batches of one shape that start with `quiet`. Only the second has `loud`."""
        pair = self._joined([quiet, loud])
        quiet, loud = self._row(pair, 0), self._row(pair, 1)
        return self._joined([quiet] * self.size), self._joined([quiet, *[loud] * (self.size - 1)])

    def _peaks(self, batch: Batch) -> Array:
        """Return the largest magnitude in each row, or none if the inputs differ in rows."""
        tensors = [np.moveaxis(batch.feed[x.name], x.batch_axis, 0) for x in self._stacked]
        if len(set(map(len, tensors))) > 1:
            return np.zeros(0)
        peaks = np.zeros(len(tensors[0]))
        for tensor in (tensor for tensor in tensors if tensor.dtype.kind in "fiu"):
            axes, sizes = tuple(range(1, tensor.ndim)), np.abs(tensor)
            peaks = np.maximum(peaks, sizes.max(axes, initial=0, where=np.isfinite(sizes)))
        return peaks

    def _row(self, feed: Feed, row: int) -> Feed:
        return feed | {x.name: feed[x.name].take([row], x.batch_axis) for x in self._stacked}

    def _joined(self, rows: list[Feed]) -> Feed:
        """Shorter rows are padded with zeros, as whoever batches them must."""
        feed = dict(rows[0])
        for spec in self._stacked:
            shape = np.max([row[spec.name].shape for row in rows], 0)
            padded = [
                np.pad(row[spec.name], [(0, lack) for lack in shape - row[spec.name].shape])
                for row in rows
            ]
            feed[spec.name] = np.concatenate(padded, spec.batch_axis)
        return feed
