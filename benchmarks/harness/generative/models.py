"""The public models that are measured."""

from pathlib import Path

from harness.generative.workspace import Workspace

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM2_360M = "HuggingFaceTB/SmolLM2-360M-Instruct"
DISTILGPT2 = "distilbert/distilgpt2"
WHISPER = "openai/whisper-tiny"
PUBLISHED_WHISPER = "Xenova/whisper-tiny"

SETTINGS = ("*.json", "merges.txt")
"""A model's tokenizer and settings, as patterns."""


def smollm2_checkpoint(space: Workspace) -> Path:
    return space.download("smollm2-checkpoint", SMOLLM2, *SETTINGS, "model.safetensors")
