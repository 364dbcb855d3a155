"""Reading weights from a checkpoint, without running any code in it."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from onnxq.exporting.framework import explained_as
from onnxq.passes.core.errors import OnnxqError

State = dict[str, Any]

# Where training scripts keep the weights, in order of preference.
_NESTS = ("state_dict", "model_state_dict", "model_state", "model", "module", "net", "weights")
_RESAVE = "Save the weights alone: torch.save(model.state_dict(), FILE), or as .safetensors."
_NAMES_SHOWN = 3


def read_checkpoint(path: Path) -> State:
    """Return the tensors of a .safetensors or torch file, by name."""
    with explained_as(f"Cannot read the checkpoint {path}", f"If it is whole: {_RESAVE}"):
        if path.suffix.lower() == ".safetensors":
            return dict(safetensors.torch.load_file(path))
        try:
            content = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise OnnxqError(
                f"The checkpoint {path} is damaged, or holds Python objects besides tensors, "
                f"which are never loaded because they can run code. {_RESAVE}"
            ) from error
    while isinstance(content, Mapping):
        nest = next((key for key in _NESTS if isinstance(content.get(key), Mapping)), None)
        if nest is None:
            if state := {str(k): v for k, v in content.items() if isinstance(v, torch.Tensor)}:
                return state
            break
        content = content[nest]
    raise OnnxqError(
        f"The checkpoint {path} has no named tensors at its top or under {', '.join(_NESTS)}. "
        + _RESAVE
    )


def without_prefixes(state: State, module: Any) -> State:
    """Drop what wrappers such as DataParallel, torch.compile and Lightning put before names."""
    own = module.state_dict().keys()
    stripped = state
    while own.isdisjoint(stripped):
        if len({key.partition(".")[0] for key in stripped}) > 1 or "" in stripped:
            return state
        stripped = {key.partition(".")[2]: tensor for key, tensor in stripped.items()}
    return stripped


def class_count(state: State, module: Any) -> int | None:
    """Return the size of the checkpoint's last layer, if fine-tuning changed it."""
    name, own = [(k, v) for k, v in module.state_dict().items() if v.ndim > 1][-1]
    saved = without_prefixes(state, module).get(name)
    is_resized = saved is not None and saved.ndim == own.ndim and len(saved) != len(own)
    return len(saved) if saved is not None and is_resized else None


def apply_checkpoint(module: Any, state: State, label: str, path: Path) -> None:
    """Give `module` the checkpoint's weights: all of them, and no others."""
    state = without_prefixes(state, module)
    own = module.state_dict(keep_vars=True)
    # safetensors stores tied weights once, and old checkpoints lack batch norm's counter.
    covered = {id(own[key]) for key in state if key in own}
    missing = [k for k in own if id(own[k]) not in covered and "num_batches_tracked" not in k]
    unexpected = [key for key in state if key not in own]
    misshapen = [
        f"{key} {list(state[key].shape)} for {list(own[key].shape)}"
        for key in state
        if key in own and state[key].shape != own[key].shape
    ]
    refuse_misfit(f"The checkpoint {path}", label, missing, unexpected, misshapen)
    module.load_state_dict(state, strict=False)


def refuse_misfit(
    weights: str, label: str, missing: list[str], unexpected: list[str], misshapen: list[str]
) -> None:
    """Refuse weights that would leave a part of the model random, or that are another model's."""
    kinds = {"missing": missing, "unexpected": unexpected, "of another shape": misshapen}
    faults = [
        f"{len(names)} {kind} ({', '.join(names[:_NAMES_SHOWN])}"
        f"{', …' if len(names) > _NAMES_SHOWN else ''})"
        for kind, names in kinds.items()
        if names
    ]
    if faults:
        raise OnnxqError(
            f"{weights} does not fit {label}. Tensors: {'; '.join(faults)}. "
            "Name the architecture that the weights were trained with."
        )
