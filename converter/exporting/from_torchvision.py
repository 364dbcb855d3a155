"""`torchvision:NAME[.WEIGHTS]`: a classifier of torchvision, pretrained or from a checkpoint."""

import logging

from torchvision import models

from onnxq.exporting.checkpoint import apply_checkpoint, class_count, read_checkpoint
from onnxq.exporting.framework import explained_as
from onnxq.exporting.network import DEFAULT_CHANNELS, Network, Request
from onnxq.exporting.processor import measure
from onnxq.exporting.trace import trace_image_model
from onnxq.passes.core.errors import OnnxqError, did_you_mean
from onnxq.passes.core.record_key import TASK_KEY

logger = logging.getLogger(__name__)


def load(name: str, request: Request) -> Network:
    """Build and trace the model."""
    architecture, _, tag = name.lower().partition(".")
    if architecture not in (known := models.list_models(module=models)):
        raise OnnxqError(
            f"torchvision has no classifier {architecture!r}.{did_you_mean(architecture, known)} "
            "For its other models, write a function that builds one and use py:MODULE:CALLABLE."
        )
    choices = models.get_model_weights(architecture).__members__
    if (weights := choices.get(tag.upper() or "DEFAULT")) is None:
        raise OnnxqError(
            f"torchvision has no weights {tag!r} for {architecture}. It has {', '.join(choices)}."
        )

    remedy = f"Download {weights.url} where it can be reached, and pass it as --checkpoint FILE."
    with explained_as(f"Cannot load the weights of {request.label}", remedy):
        module = models.get_model(architecture, weights=None if request.checkpoint else weights)
    if request.checkpoint:
        state = read_checkpoint(request.checkpoint)
        if classes := class_count(state, module):
            module = models.get_model(architecture, num_classes=classes)
        apply_checkpoint(module, state, request.label, request.checkpoint)
        if hasattr(module, "transform_input"):
            # GoogLeNet and Inception get this switch with their weights; no checkpoint holds it.
            module.transform_input = True
            logger.warning(
                "Taking transform_input=True, as torchvision's own weights for %s do. If yours "
                "were trained without it, build the model yourself and use py:MODULE:CALLABLE.",
                architecture,
            )

    preset = weights.transforms()
    config = measure(lambda picture: preset(picture)[None].numpy(), DEFAULT_CHANNELS, request)
    network = trace_image_model(module, config, request)
    network.model.metadata_props[TASK_KEY] = "classification"
    return network
