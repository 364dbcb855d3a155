"""`hf:ID -o FOLDER/`: a model of transformers in the Hub's layout, as its clients expect it."""

from dataclasses import replace
from typing import Any

from onnxq.data.beside import GRAPHS_FOLDER, json_object
from onnxq.data.inputs import TOKENIZER_KEY
from onnxq.exporting import hf_inputs
from onnxq.exporting.check import check_export
from onnxq.exporting.from_hf import OnePass, locate, pretrained
from onnxq.exporting.generative.from_hf import with_cache
from onnxq.exporting.hf_files import settings_files
from onnxq.exporting.network import Network, Request
from onnxq.exporting.repository import Repository
from onnxq.exporting.result import FolderResult
from onnxq.exporting.trace import trace
from onnxq.generation.client_files import MODULES_FILE, for_transformers_js, has_pooling
from onnxq.generation.layout import CONFIG_FILE, MODEL_FILE
from onnxq.generation.towers import towers_of
from onnxq.io.save import needs_data_file

_PLACE = f"{GRAPHS_FOLDER}/"


def load(repository: Repository, request: Request) -> FolderResult:
    name = locate(repository.name)
    is_embedder = has_pooling(repository.find(MODULES_FILE))
    module = pretrained(name, request, is_embedder=is_embedder)
    if module.can_generate() and not is_embedder:
        result = with_cache(repository, module, request, _PLACE)
    else:
        result = _one_graph(repository, name, module, request, is_embedder)
    graphs = result.graphs.items()
    split = [file.removeprefix(_PLACE) for file, graph in graphs if needs_data_file(graph, False)]
    config = for_transformers_js(json_object(result.files[CONFIG_FILE], CONFIG_FILE), split)
    return replace(result, files={**result.files, CONFIG_FILE: config})


def _one_graph(
    repository: Repository, name: str, module: Any, request: Request, is_embedder: bool
) -> FolderResult:
    label, files = request.label, settings_files(repository, module, generates=False)
    part = OnePass(module, label)
    inputs = hf_inputs.of_client(name, part.module, request)

    def call(module: Any, tensors: dict[str, Any]) -> dict[str, Any]:
        outputs = part.call(module, tensors)
        # sentence-transformers pools the first output itself.
        return dict([*outputs.items()][:1]) if is_embedder else outputs

    model, reference = trace(part.module, call, inputs.traced, inputs.axes, label, keeps_name=True)
    entries = inputs.entries | part.entries(name)
    entries.pop(TOKENIZER_KEY, None)  # It lies beside the graph.
    model.metadata_props.update(entries)
    network = Network(model, "torch", reference, inputs.probe, image=None)
    model, check = check_export(model, network, inputs.probe, inputs.probe, request.runtime, label)
    graphs = {_PLACE + file: x for file, x in ({MODEL_FILE: model} | towers_of(model)).items()}
    return FolderResult(check, None, model, graphs, files)
