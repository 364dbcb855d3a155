"""The files that a step depends on, beyond those that its options name."""

import site
import sys
import sysconfig
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from onnxq.batching import keys
from onnxq.batching.job import Step
from onnxq.batching.sources import is_named_source, is_program, local_part
from onnxq.data.annotations import label_files
from onnxq.data.files import images_drawn_from, images_listed_in, may_be_text
from onnxq.data.inputs import InputSpec, input_specs
from onnxq.data.texts import takes_text
from onnxq.data.tokenizer import tokenizer_files
from onnxq.generation.graphs import Graphs
from onnxq.generation.layout import Layout, is_folder
from onnxq.io import user_code
from onnxq.io.data_files import SavedData
from onnxq.io.remote.urls import Location, located

# More than calibration, verification and a budget read beyond `samples`. A folder may hold a
# million, which no job should wait for.
_FURTHER_IMAGES = 2000


def files_read(step: Step) -> Iterator[Location]:
    options = step.options
    inputs: list[InputSpec] = []
    for name in (options[key] for key in (*keys.ORIGINS, "converted") if key in options):
        if is_named_source(name) or is_program(name):
            yield from _source_files(name)
            continue
        graphs = Graphs(name)
        inputs = inputs or input_specs(graphs.models[0].model)
        yield from graphs.files
    yield from (located(name) for _, name in keys.paths_in(options, *keys.READ, *keys.CODE))
    if "data" in options:
        count = options.get("eval_samples")
        if step.kind == "convert":
            count = options.get("samples", 0) + _FURTHER_IMAGES
        images = images_listed_in(located(data := options["data"]), inputs)
        if step.kind == "convert":  # A stream or an old plan takes the first images instead.
            drawn = islice(images_drawn_from(located(data), inputs), count)
            images, count = [*dict.fromkeys([*images[:count], *drawn])], None
        yield from images[:count]
        if images and (step.kind == "evaluate" or "max_drop" in options):
            yield from label_files(images, options.get("labels"), count)
        elif not images and takes_text(inputs) and may_be_text(located(data)):
            yield from tokenizer_files(options.get("tokenizer"), inputs[0]).values()


def files_written(step: Step) -> Iterator[Location]:
    yield from map(located, step.files_written)
    if output := step.options.get("output"):
        is_tree = is_folder(output)
        yield from Layout.of(Path(output)).files() if is_tree else SavedData(located(output)).files


def own_modules(known: Collection[str]) -> Iterator[Location]:
    """Yield the files of the modules, but for `known` and installed ones, that were imported."""
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    loaded = sys.modules.copy().items()
    new = (x for name, x in loaded if name not in known and not name.startswith(("onnxq.", "__")))
    for module in dict.fromkeys([*new, *(user_code.imported.get() or ())]):
        file = vars(module).get("__file__")
        if file and Path(file).is_file() and not any(map(Path(file).is_relative_to, installed)):
            yield Path(file)


def _source_files(name: str) -> Collection[Location]:
    if not is_named_source(name):
        return [located(name)]
    folder = Path(local_part(name))
    if name.lower().startswith("hf:") and folder.is_dir():
        return [folder, *filter(Path.is_file, sorted(folder.iterdir()))]
    return []
