"""`hf:ID`: a model of transformers, from the hub or a local folder."""

import inspect
import logging
from pathlib import Path
from typing import Any

import torch
import transformers

from onnxq.exporting import hf_inputs
from onnxq.exporting.checkpoint import read_checkpoint, refuse_misfit, without_prefixes
from onnxq.exporting.framework import explained_as, note_saved_model, unlogged
from onnxq.exporting.hf_metadata import sound_entries, task_entries, tokenizer_entries
from onnxq.exporting.network import Network, Request
from onnxq.exporting.trace import IMAGE_NAME, trace, trace_image_model
from onnxq.io.reads import note_hub_file
from onnxq.passes.core.errors import OnnxqError

logger = logging.getLogger(__name__)

# Eager attention traces to plain MatMul and Softmax, with no guards around them.
_OPTIONS = {"dtype": torch.float32, "attn_implementation": "eager"}


def load(name: str, request: Request) -> Network:
    """Load the architecture that the config names, and trace one pass of it with no cache."""
    name = locate(name)
    module = pretrained(name, request)
    if is_encoder := _needs_decoder_inputs(module):
        logger.info("%s is an encoder and a decoder; exporting the encoder.", request.label)
        module = module.get_encoder()

    outputs: set[str] = set()  # The graph does not keep the name of a sole output.

    def call(module: Any, inputs: dict[str, Any]) -> dict[str, Any]:
        outputs.update(result := _call(module, inputs))
        return result

    if module.main_input_name == IMAGE_NAME:
        config = hf_inputs.image_config(name, module, request)
        network = trace_image_model(module, config, request, call)
    else:
        traced, probe, axes = hf_inputs.sequences(module, request.label)
        model, reference = trace(module, call, traced, axes, request.label)
        network = Network(model, "torch", reference, probe, image=None)
    if not is_encoder:
        network.model.metadata_props.update(task_entries(name, module, outputs))
    if module.main_input_name == "input_ids":
        network.model.metadata_props.update(tokenizer_entries(name, module.config))
    elif module.main_input_name != IMAGE_NAME:
        network.model.metadata_props.update(sound_entries(name, module))
    return network


def locate(name: str) -> str:
    """Return the name as transformers takes it."""
    if (folder := Path(name).expanduser()).is_dir():
        note_saved_model(folder)
        return str(folder)
    if name.startswith((".", "/", "~")):
        raise OnnxqError(
            f"{folder} is not a folder. hf: takes a hub id, or a saved model's folder."
        )
    note_hub_file(name, "config.json")
    return name


def pretrained(name: str, request: Request) -> Any:
    """Return the architecture that the config names, with all of its weights in float32."""
    remedy = (
        "Check the id and the connection to huggingface.co, or name a folder that "
        "save_pretrained wrote. For a model with its own code, use py:MODULE:CALLABLE."
    )
    with explained_as(f"Cannot load {request.label}", remedy), unlogged():
        return _with_weights(name, request)


def _with_weights(name: str, request: Request) -> Any:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.architectures and hasattr(transformers, config.architectures[0]):
        architecture = getattr(transformers, config.architectures[0])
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
    refuse_misfit(
        f"The checkpoint {request.checkpoint or name}",
        architecture.__name__,
        # Only SpecAugment reads that one, in training.
        missing=sorted(x for x in report["missing_keys"] if not x.endswith("masked_spec_embed")),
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
