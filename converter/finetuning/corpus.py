"""The samples of a training run, in any order and out of memory."""

import hashlib
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from onnxq.conversion.pipeline import Pipeline
from onnxq.data.batches import Batch
from onnxq.data.clips import has_clips
from onnxq.data.draw import Draw
from onnxq.data.file_tables import list_table
from onnxq.data.folders import list_folder
from onnxq.data.images import ImageFile, image_samples
from onnxq.data.inputs import InputSpec
from onnxq.data.recordings import is_recording
from onnxq.data.split import TRIAL_SAMPLES, Samples
from onnxq.data.texts import takes_text
from onnxq.io.remote.urls import Location
from onnxq.io.spool import Spool
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

_FEWEST_ITEMS = 4
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 32, 512
STACKED_ITEMS = 3
"""How many items are tried together, to learn whether the graph keeps them apart."""


@dataclass(frozen=True)
class Corpus:
    """An item is one sample, or one full batch of a model whose batch size is fixed above 1."""

    read: Callable[[int], Batch]
    """Safe to call from several threads."""
    labels: Sequence[Array | None]
    is_uniform: bool
    """Whether all items have one form."""
    digest: str = ""
    """Tells this data from other data."""
    classes: Sequence[Hashable] | None = None
    """Those of a folder, which take turns in a draw."""

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Split:
    training: list[int]
    held_out: list[int]
    """Neither calibration nor training sees these."""
    samples: Samples


def form_of(item: Batch) -> Hashable:
    """Return what items must share to be stacked: their shapes, and their scalars."""
    return tuple(x.shape or x.item() for _, x in sorted(item.feed.items()))


def read_corpus(pipeline: Pipeline, are_independent: Callable[[list[Batch]], bool]) -> Corpus:
    if sequences := [spec.name for spec in pipeline.inputs if spec.is_sequence]:
        raise OnnxqError(
            f"The input {sequences[0]!r} is a sequence, and finetune feeds tensors only. "
            "Use `onnxq convert`."
        )
    is_other = pipeline.config.inputs or pipeline.original.defaults or takes_text(pipeline.inputs)
    files = None if is_other else _local_images(pipeline.data.file, pipeline.inputs)
    if files and all(spec.fixed_batch in (None, 1) for spec in pipeline.inputs):
        config, where = pipeline.config, str(pipeline.data.file)

        def decode(index: int) -> Batch:
            sample = next(image_samples([files[index]], pipeline.inputs, config, where))
            return Batch(sample.feed, 1, sample.labels, names=(files[index].path.name,))

        labels = [None if file.label is None else np.array([file.label]) for file in files]
        has_one_size = all(spec.shape and None not in spec.shape[1:] for spec in pipeline.inputs)
        # Reading every image of a large set would take longer than a short run.
        listing = "".join(repr((file.label, file.path.name, _size_of(file))) for file in files)
        classes = [file.label for file in files] if Path(where).is_dir() else None
        identity = hashlib.sha256(listing.encode()).hexdigest()
        return Corpus(decode, labels, has_one_size, identity, classes)
    spool = pipeline.sampler.read_all()
    rows = next((x for item in spool if len(x := item.split(pipeline.inputs)) > 1), None)
    if rows and are_independent(rows[:STACKED_ITEMS]):  # The data came in batches.
        spool = Spool(row for item in spool for row in item.split(pipeline.inputs))
    lock = threading.Lock()

    def read(index: int) -> Batch:
        with lock:
            return spool[index]

    labels, forms, digest = [], set(), hashlib.sha256()
    for item in spool:  # Once for all three, since it is read from the disk.
        labels.append(item.labels)
        forms.add(form_of(item))
        digest.update(_content_of(item))
    return Corpus(read, labels, len(forms) == 1, digest.hexdigest())


def split(corpus: Corpus, calibration_count: int, draw: Draw) -> Split:
    """Hold out a tenth. Given enough data, that spares the samples that `convert` draws."""
    total = len(corpus)
    if total < _FEWEST_ITEMS:
        raise OnnxqError(
            f"The data has {total} sample(s), and finetune needs at least {_FEWEST_ITEMS}, as it "
            "holds some out. Pass a few hundred or more."
        )
    held = min(max(total // 10, min(_FEWEST_HELD_OUT, total // 4)), _MOST_HELD_OUT)
    wanted = calibration_count + held + TRIAL_SAMPLES
    drawn = list(islice(draw.order(total, corpus.classes), wanted))
    spared = drawn[:calibration_count] if 2 * calibration_count <= total else []
    others = np.delete(np.arange(total), spared)
    # At random, since data often comes sorted by class, or in turns. This stream never changes.
    held_out = sorted(others[np.random.RandomState(0).permutation(len(others))[:held]].tolist())
    training = np.delete(np.arange(total), held_out).tolist()
    calibration: Spool[Batch] = Spool()
    taken = 0
    for index in (unheld := (index for index in drawn if index not in held_out)):
        calibration.append(item := corpus.read(index))
        if (taken := taken + item.count) >= calibration_count:
            break
    verification, spare = Spool(map(corpus.read, held_out)), Spool[Batch]()
    for index in islice(unheld, TRIAL_SAMPLES):
        with suppress(OnnxqError):  # It is trained on too, and training reports it.
            spare.append(corpus.read(index))
    return Split(training, held_out, Samples(calibration, verification, "held-out", spare))


def _local_images(path: Location | None, inputs: Sequence[InputSpec]) -> list[ImageFile] | None:
    """Images on the disk are decoded when they are drawn, so a large set costs no copy."""
    if isinstance(path, Path) and not has_clips(path) and not is_recording(path):
        with suppress(OSError):  # The general reader explains it.
            if path.is_dir():
                return list_folder(path, inputs)
            if path.suffix.lower() in (".csv", ".tsv") and path.is_file():
                return list_table(path, path, inputs)
    return None


def _size_of(file: ImageFile) -> int | None:
    with suppress(OSError):  # Decoding explains it.
        return file.path.stat().st_size if isinstance(file.path, Path) else None
    return None


def _content_of(item: Batch) -> bytes:
    labels = repr(item.labels is None or item.labels.tolist()).encode()
    return b"".join([labels, *(x.tobytes() for _, x in sorted(item.feed.items()))])
