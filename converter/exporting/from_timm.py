"""`timm:NAME`: a model of timm, with its pretrained weights or a checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm
from PIL import Image
from torchvision.transforms.functional import to_tensor

from onnxq.exporting.checkpoint import apply_checkpoint, class_count, read_checkpoint
from onnxq.exporting.framework import explained_as, note_saved_model
from onnxq.exporting.network import ImageConfig, Network, Request
from onnxq.exporting.processor import measure
from onnxq.exporting.trace import trace_image_model
from onnxq.io.reads import note_hub_file
from onnxq.passes.core.errors import OnnxqError, did_you_mean
from onnxq.passes.core.graph import Array
from onnxq.passes.core.record_key import TASK_KEY


def load(name: str, request: Request) -> Network:
    """Build and trace the model."""
    name = name.removeprefix("timm/")
    # A name with a colon is timm's own way to name a hub repository or a folder.
    if ":" not in name and not timm.is_model(name):
        hint = did_you_mean(name.partition(".")[0], timm.list_models())
        raise OnnxqError(f"timm has no model {name!r}.{hint} timm.list_models() names them all.")
    if ":" not in name and "." in name and name not in (tagged := timm.list_pretrained()):
        raise OnnxqError(f"timm has no weights {name!r}.{did_you_mean(name, tagged)}")

    remedy = "Check the name and the connection to huggingface.co, or pass --checkpoint FILE."
    with explained_as(f"Cannot load {request.label}", remedy):
        options: dict[str, Any] = {}
        config = None if ":" in name else timm.get_pretrained_cfg(name)
        if request.size and config and config.fixed_input_size:
            options["img_size"] = (request.size.height, request.size.width)
        if request.size and request.size.channels:
            options["in_chans"] = request.size.channels
        module = timm.create_model(name, pretrained=request.checkpoint is None, **options)
        if name.startswith("local-dir:"):
            note_saved_model(Path(name.partition(":")[2]))
        elif (hub_id := module.pretrained_cfg.get("hf_hub_id")) and not request.checkpoint:
            note_hub_file(hub_id, "config.json")
        if request.checkpoint:
            state = read_checkpoint(request.checkpoint)
            if classes := class_count(state, module):
                module = timm.create_model(name, num_classes=classes, **options)
            apply_checkpoint(module, state, request.label, request.checkpoint)
    network = trace_image_model(module, image_config(module.pretrained_cfg, request), request)
    network.model.metadata_props[TASK_KEY] = "classification" if module.num_classes else "embedding"
    return network


def image_config(config: Mapping[str, Any], request: Request) -> ImageConfig:
    """Measure the transform that timm builds from one of its `pretrained_cfg` tables."""
    resolved = timm.data.resolve_data_config(pretrained_cfg=dict(config))
    transform = timm.data.create_transform(**resolved)

    def processor(picture: Image.Image | Array) -> Any:
        if not isinstance(picture, Image.Image):
            picture = to_tensor(picture)
        return transform(picture)[None].numpy()

    return measure(processor, resolved["input_size"][0], request)
