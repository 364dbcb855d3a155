"""Sources with a prefix, such as `hf:ID`. This imports neither NumPy nor onnx."""

import re
from collections.abc import Container

HUB = "hf"
PRETRAINED = (HUB, "timm", "torchvision")
"""These know their own preprocessing, so every command takes them as a model."""


def split_prefix(source: object, known: Container[str] = PRETRAINED) -> tuple[str, str]:
    """Return the prefix and the name, or two empty strings for a path or a URL."""
    found = re.fullmatch(r"(\w+):(?!//)(.*)", source.strip()) if isinstance(source, str) else None
    return (found[1].lower(), found[2].strip()) if found and found[1].lower() in known else ("", "")
