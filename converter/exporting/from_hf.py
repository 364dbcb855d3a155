"""`hf:ID`: a model of transformers, from the hub or a local folder."""

import inspect
import logging
import re
from typing import Any

import torch
import transformers

from onnxq.data.inputs import PIXELS
from onnxq.exporting import hf_inputs
from onnxq.exporting.checkpoint import read_checkpoint, refuse_misfit, without_prefixes
from onnxq.exporting.framework import explained_as, note_saved_model, unlogged
from onnxq.exporting.hf_metadata import sound_entries, task_entries, tokenizer_entries
from onnxq.exporting.network import Network, Request
from onnxq.exporting.repository import local_folder
from onnxq.exporting.trace import trace, trace_image_model
from onnxq.io.reads import note_hub_file
from onnxq.passes.core.errors import OnnxqError

logger = logging.getLogger(__name__)

# Eager attention traces to plain MatMul and Softmax, with no guards around them.
_OPTIONS = {"dtype": torch.float32, "attn_implementation": "eager"}


class OnePass:
    """What runs without a cache: the whole model, or the encoder of one with a decoder."""

    def __init__(self, module: Any, label: str) -> None:
        self._is_encoder = _needs_decoder_inputs(module)
        if self._is_encoder:
            logger.info("%s is an encoder and a decoder; exporting the encoder.", label)
        self.module = module.get_encoder() if self._is_encoder else module
        self._outputs: set[str] = set()  # A file does not keep the name of a sole output.

    def call(self, module: Any, inputs: dict[str, Any]) -> dict[str, Any]:
        self._outputs.update(result := _call(module, inputs))
        return result

    def entries(self, name: str) -> dict[str, str]:
        """Return the metadata on its task, and on text or sound. It must have run."""
        module = self.module
        entries = {} if self._is_encoder else task_entries(name, module, self._outputs)
        if module.main_input_name == "input_ids":
            return entries | tokenizer_entries(name, module.config)
        return (
            entries if module.main_input_name == PIXELS else entries | sound_entries(name, module)
        )


def load(name: str, request: Request) -> Network:
    """Load the architecture that the config names, and trace one pass of it with no cache."""
    name, label = locate(name), request.label
    part = OnePass(pretrained(name, request), label)
    if hf_inputs.has_towers(part.module):
        raise OnnxqError(f"{label} has two towers, which go in a folder. Pass -o FOLDER/.")
    if part.module.main_input_name == PIXELS:
        config = hf_inputs.image_config(name, part.module, request)
        network = trace_image_model(part.module, config, request, part.call)
    else:
        inputs = hf_inputs.sequences(part.module, label)
        model, reference = trace(part.module, part.call, inputs.traced, inputs.axes, label)
        network = Network(model, "torch", reference, inputs.probe, image=None)
    network.model.metadata_props.update(part.entries(name))
    return network


def locate(name: str) -> str:
    """Return the name as transformers takes it."""
    if folder := local_folder(name):
        note_saved_model(folder)
        return str(folder)
    note_hub_file(name, "config.json")
    return name


def pretrained(name: str, request: Request, *, is_embedder: bool = False) -> Any:
    """Return the architecture that the config names, with all of its weights in float32.

    An embedder's config often names the head that it was pretrained with, which is left out.
    """
    remedy = (
        "Check the id and the connection to huggingface.co, or name a folder that "
        "save_pretrained wrote. For a model with its own code, use py:MODULE:CALLABLE."
    )
    with explained_as(f"Cannot load {request.label}", remedy), unlogged():
        return _with_weights(name, request, is_embedder)


def _with_weights(name: str, request: Request, is_embedder: bool) -> Any:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    named = (config.architectures or [""])[0]
    if hasattr(transformers, named) and not (is_embedder and re.search("For|Head", named)):
        architecture = getattr(transformers, named)
    else:
        architecture = transformers.MODEL_MAPPING[type(config)]
    options = _OPTIONS | {"config": config, "output_loading_info": True}
    if request.checkpoint:
        with torch.device("meta"):
            outline = architecture(config)
        # transformers loads it, since it knows which tensors are tied or were renamed.
        options["state_dict"] = without_prefixes(read_checkpoint(request.checkpoint), outline)
    module, report = architecture.from_pretrained(
        None if request.checkpoint else name, ignore_mismatched_sizes=True, **options
    )
    # Published weights often hold other tasks' heads too; a user's own should fit exactly.
    spare = report["unexpected_keys"] if request.checkpoint else ()
    # SpecAugment is for training, and neither a decoder nor an embedder reads a pooler.
    unread = r"masked_spec_embed$|^encoder\.pooler" + "|^pooler" * is_embedder
    if any(key.startswith("encoder.pooler") for key in report["missing_keys"]):
        module.encoder.pooler = None  # An encoder that is exported alone would give its noise.
    refuse_misfit(
        f"The checkpoint {request.checkpoint or name}",
        architecture.__name__,
        missing=sorted(x for x in report["missing_keys"] if not re.search(unread, x)),
        unexpected=sorted(key for key in spare if "num_batches_tracked" not in key),
        misshapen=sorted(key for key, *_ in report["mismatched_keys"]),
    )
    return module


def _needs_decoder_inputs(module: Any) -> bool:
    # A classifier such as BART's makes its own, and a detector such as DETR takes none.
    takes_them = "decoder_input_ids" in inspect.signature(module.forward).parameters
    return takes_them and (module.can_generate() or module.base_model is module)


def _call(module: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    has_cache = "use_cache" in inspect.signature(module.forward).parameters
    result = module(**inputs, return_dict=True, **({"use_cache": False} if has_cache else {}))
    tensors = {key: value for key, value in result.items() if isinstance(value, torch.Tensor)}
    if tensors.keys() >= {"logits", "pred_boxes"} and "pred_masks" not in tensors:
        return {key: tensors[key] for key in ("logits", "pred_boxes")}
    # Beside a task's answer, the hidden states that it was computed from are of no use.
    has_head = any("logits" in key for key in tensors)
    return {k: v for k, v in tensors.items() if not (has_head and "hidden_state" in k)}
