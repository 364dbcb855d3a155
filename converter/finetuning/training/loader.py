"""Batches for each step. They depend on the seed and the step alone, so a run can resume."""

import logging
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from onnxq.data.batches import Batch
from onnxq.data.inputs import InputSpec
from onnxq.finetuning.corpus import Corpus, form_of
from onnxq.finetuning.network.fake_quant import as_tensor
from onnxq.finetuning.network.network import Run
from onnxq.finetuning.ranks import Ranks
from onnxq.finetuning.training.augment import augmented, is_photo
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array, Feed

logger = logging.getLogger("onnxq")

_STEPS_AHEAD = 3
_MOST_SKIPPED = 8
_ORDER, _CROPS = 0, 1


@dataclass(frozen=True)
class Stacker:
    """Turns items into runs of the network."""

    inputs: Sequence[InputSpec]
    ranks: Ranks
    can_stack: bool
    is_uniform: bool = False

    def runs(self, items: Sequence[Batch]) -> list[Run]:
        groups: dict[object, list[Batch]] = {}
        for index, item in enumerate(items):
            is_stacked = self.can_stack and not item.padding
            form = form_of(item), *(x.tobytes() for x in self._shared(item).values())
            groups.setdefault(form if is_stacked else index, []).append(item)
        return [self._joined(group) for group in groups.values()]

    def _shared(self, item: Batch) -> Feed:
        """Return the values of inputs with a default, which have no batch axis to stack on."""
        stacked = {spec.name for spec in self.inputs}
        return {name: x for name, x in item.feed.items() if name not in stacked}

    def _joined(self, items: list[Batch]) -> Run:
        feed = {n: as_tensor(x, self.ranks.device) for n, x in self._shared(items[0]).items()}
        for spec in self.inputs:
            parts = [item.feed[spec.name] for item in items]
            joined = np.concatenate(parts, spec.batch_axis) if parts[0].ndim else parts[0]
            feed[spec.name] = as_tensor(joined, self.ranks.device)
        labels = [item.labels for item in items if item.labels is not None]
        return Run(
            feed,
            samples=len(items),
            labels=np.concatenate(labels) if len(labels) == len(items) else None,
            is_whole_batch=self.can_stack and self.is_uniform,
        )


class Loader:
    """Reads and augments in threads, ahead of the steps. Decoding and resizing free the GIL."""

    def __init__(
        self, corpus: Corpus, indices: list[int], image: InputSpec | None, seed: int, workers: int
    ) -> None:
        self._corpus, self._indices, self._image = corpus, indices, image
        self._seed, self._workers = seed, workers
        self._order = lru_cache(maxsize=4)(self._shuffled)
        # A flipped digit is no longer what its label says.
        self._keeps_labels = image is None or is_photo(corpus.read(indices[0]).feed, image)
        self._reported: set[str] = set()

    def batches(self, positions: Iterable[range]) -> Generator[list[Batch], None, None]:
        pool = ThreadPoolExecutor(self._workers)
        waiting: deque[list[Future[Batch]]] = deque()
        try:
            for places in positions:
                waiting.append([pool.submit(self._item_at, place) for place in places])
                if len(waiting) > _STEPS_AHEAD:
                    yield [item.result() for item in waiting.popleft()]
            for items in waiting:
                yield [item.result() for item in items]
        finally:
            pool.shutdown(cancel_futures=True)

    def _shuffled(self, epoch: int) -> Array:
        return np.random.default_rng([self._seed, _ORDER, epoch]).permutation(self._indices)

    def _item_at(self, position: int) -> Batch:
        item = self._readable_from(position)
        if self._image is None:
            return item
        rng = np.random.default_rng([self._seed, _CROPS, position])
        labels = item.labels if self._keeps_labels else None
        return replace(item, feed=augmented(item.feed, self._image, rng), labels=labels)

    def _readable_from(self, position: int) -> Batch:
        """One damaged image among many must not end hours of training, so the next stands in."""
        epoch, place = divmod(position, len(self._indices))
        order = self._order(epoch)
        for skipped in range(_MOST_SKIPPED):
            try:
                return self._corpus.read(int(order[(place + skipped) % len(order)]))
            except OnnxqError as error:
                if str(error) not in self._reported:
                    self._reported.add(str(error))
                    logger.warning("Training goes on without a sample. %s", error)
        return self._corpus.read(int(order[place]))
