"""Short generations in torch, with the model's own cache, for the graphs to repeat."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from onnxq.exporting.framework import explained_as, unlogged
from onnxq.exporting.generative import layout, stepping
from onnxq.exporting.generative.check import ONE_PASS, Generation, Step
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Feed


def generate(
    module: Any, source: Feed, batch: int, lengths: Sequence[int], label: str
) -> Generation:
    """Feed seeded tokens, so many at a step. `source` is what an encoder takes, if there is one."""
    remedy = "onnxq exports models that generate from tokens alone, or from one encoder's result."
    with explained_as(f"{label} does not generate in torch", remedy), unlogged(), torch.no_grad():
        source = {name: array[-batch:] for name, array in source.items()}
        context = _context(module, source)
        cache, steps = None, []
        for feed in _token_feeds(module, batch, lengths):
            logits, cache = stepping.decode(module, _tensors(feed | context), cache)
            _refuse_other_state(module, cache, label)
            steps.append(Step(feed | context, logits.numpy()))
        presents = dict(stepping.presents(module, cache))
    past = {layout.past_of(name): x[:, :, :0].numpy().copy() for name, x in presents.items()}
    return Generation(source, steps, past)


def _context(module: Any, source: Feed) -> Feed:
    """Return what a decoder is told of its encoder."""
    if not source:
        return {}
    states = stepping.encode(module, _tensors(source))[layout.ENCODER_OUTPUT].numpy()
    mask = {layout.ENCODER_MASK: source[layout.MASK]} if layout.MASK in source else {}
    return {layout.ENCODER_STATES: states, **mask}


def _token_feeds(module: Any, batch: int, lengths: Sequence[int]) -> list[Feed]:
    words = module.config.get_text_config(decoder=True).vocab_size
    tokens = np.random.default_rng(0).integers(0, words, (batch, sum(lengths)))
    # Each row has more padding on its left than the one before, as a batch of prompts has.
    mask = (np.arange(sum(lengths)) >= np.arange(batch)[:, None]).astype(np.int64)
    positions = np.maximum(mask.cumsum(axis=1) - 1, 0)
    feeds = []
    for length, end in zip(lengths, accumulate(lengths), strict=True):
        feed = {layout.TOKENS: tokens[:, end - length : end]}
        if not module.config.is_encoder_decoder:
            feed[layout.MASK] = mask[:, :end]
            if stepping.takes(module, layout.POSITIONS):
                feed[layout.POSITIONS] = positions[:, end - length : end]
        feeds.append({name: array.copy() for name, array in feed.items()})
    return feeds


def _tensors(feed: Feed) -> stepping.Tensors:
    return {name: torch.tensor(array) for name, array in feed.items()}


def _refuse_other_state(module: Any, cache: Any, label: str) -> None:
    if not stepping.holds_keys_and_values(module, cache):
        raise OnnxqError(
            f"{label} is a {type(module).__name__}, whose state between steps is not a key and a "
            f"value for each layer, as a cache needs. {ONE_PASS}"
        )
