"""A plan as JSON that people can read, compare and edit."""

import json
import os
from collections import defaultdict
from dataclasses import asdict
from typing import Any

import numpy as np
from pydantic import ValidationError

from onnxq.config.options import as_word
from onnxq.conversion.config import MAX_PLAN_BYTES
from onnxq.conversion.replay.schema import KEYS, Document
from onnxq.io.atomic import write_whole
from onnxq.io.remote.stores import read_bytes
from onnxq.io.remote.urls import Location, shown
from onnxq.passes.core.errors import OnnxqError, did_you_mean
from onnxq.passes.core.plan import PLAN_VERSION, ActivationPlan, LayerPlan, Plan

_REMEDY = "Mend it, or write the plan again with --save-plan."


def write_plan(plan: Plan, path: Location) -> None:
    write_whole(path, f"{text_of(plan)}\n".encode())


def text_of(plan: Plan) -> str:
    return _laid_out(_content_of(plan))


def read_plan(plan: object) -> tuple[Document, str]:
    """Also return how messages name it. A program may have edited a `Plan`, so that is checked."""
    if isinstance(plan, Plan):
        return _checked(_content_of(plan), "The plan"), "The plan"
    if not isinstance(plan, str | os.PathLike):
        raise OnnxqError(f"A plan is a path or a result's .plan, not {type(plan).__name__}.")
    return parse_plan(read_bytes(plan, "the plan", MAX_PLAN_BYTES), shown(plan)), shown(plan)


def parse_plan(text: bytes | str, path: str) -> Document:
    try:
        content = json.loads(text, object_pairs_hook=_with_plain_keys)
    except (ValueError, RecursionError) as error:
        raise OnnxqError(f"{path} is not a plan in valid JSON: {error}. {_REMEDY}") from error
    if not isinstance(content, dict) or "version" not in content:
        raise OnnxqError(f"{path} is not a plan: it has no 'version'. Make one with --save-plan.")
    if content["version"] not in [kind(x + 1) for x in range(PLAN_VERSION) for kind in (int, str)]:
        raise OnnxqError(
            f"{path} has version {content['version']!r}, and this onnxq reads up to "
            f"{PLAN_VERSION}. Upgrade onnxq."
        )
    return _checked(content, path)


def _content_of(plan: Plan) -> dict[str, Any]:
    scales: dict[str | None, list[dict[str, Any]]] = defaultdict(list)
    for name, activation in plan.activations.items():
        scales[activation.layer].append({"tensor": name, **_scale_entry(activation, plan)})
    layers = [
        _layer_entry(layer, scales.pop(name, []), plan) for name, layer in plan.layers.items()
    ]
    implied = plan.skipped.keys() - plan.blocklist.keys()
    blocklist = {name: why for name, why in plan.float32.items() if name not in implied}
    own = {key: getattr(plan, key) for key in ("precision", "target", "fallback")}
    others = [{"name": name, **asdict(x)} for name, x in plan.other_weights.items()]
    rare = {
        "standardizations": [asdict(entry) for entry in plan.standardizations],
        "sequential": plan.is_sequential,
        "rotations": [asdict(entry) for entry in plan.rotations],
        "unexercised_tensors": plan.unexercised,
    }
    return {
        "version": plan.version,
        "model": {"name": plan.model, "fingerprint": plan.fingerprint},
        "settings": plan.settings | own,
        "layers": layers,
        "other_scales": [entry for entries in scales.values() for entry in entries],
        "embeddings": plan.embeddings,
        "other_weights": others,
        "float32_nodes": [{"name": name, "reason": why} for name, why in blocklist.items()],
        "skipped_nodes": [{"name": name, "reason": why} for name, why in plan.skipped.items()],
        "silent_tensors": plan.silent,
        "channel_factors": [asdict(entry) for entry in plan.channel_factors],
        "channel_offsets": [asdict(entry) for entry in plan.channel_offsets],
        **{key: entries for key, entries in rare.items() if entries},
    }


def _layer_entry(layer: LayerPlan, scales: list[dict[str, Any]], plan: Plan) -> dict[str, Any]:
    entry = {key: getattr(layer, key) for key in ("name", "alias", "op", "precision", "reason")}
    if layer.reason_code:
        entry["reason_code"] = layer.reason_code
    if layer.block_size not in (None, plan.settings.get("block_size")):
        entry["block_size"] = layer.block_size
    return entry | ({"scales": scales} if scales else {})


def _scale_entry(activation: ActivationPlan, plan: Plan) -> dict[str, Any]:
    if activation.is_dynamic:
        return {"dynamic": True}
    source = plan.activations.get(activation.shares_scale_with or "")
    if source and (source.scale, source.zero_point) == (activation.scale, activation.zero_point):
        return {"same_as": activation.shares_scale_with}
    # The fewest digits that give the same float32.
    entry = {"scale": float(str(np.float32(activation.scale))), "zero_point": activation.zero_point}
    return entry | ({"format": activation.format} if plan.node_formats else {})


def _laid_out(value: Any, margin: str = "") -> str:
    """Return JSON with a line for each entry, so that plans diff well. Numbers share a line."""
    if not value or not isinstance(value, dict | list) or (len(margin) > 2 and _is_flat(value)):
        return json.dumps(value)
    inner = margin + "  "
    if isinstance(value, dict):
        ends, lines = "{}", [f'"{key}": {_laid_out(item, inner)}' for key, item in value.items()]
    else:
        ends, lines = "[]", [_laid_out(item, inner) for item in value]
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{margin}{ends[1]}"


def _is_flat(value: dict[str, Any] | list[Any]) -> bool:
    items = value.values() if isinstance(value, dict) else value
    return not any(isinstance(item, dict | list) for item in items)


def _with_plain_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    for written, value in pairs:
        if (key := as_word(written)) in entry:
            raise ValueError(f"an entry has the key {key!r} twice")
        entry[key] = value
    return entry


def _checked(content: dict[str, Any], label: str) -> Document:
    try:
        return Document.model_validate(content)
    except OnnxqError as error:
        raise OnnxqError(f"{label}: in its settings, {error}") from error
    except ValidationError as error:
        # A misspelt key also shows as a missing one, which says less.
        flaw = min(error.errors(), key=lambda flaw: flaw["type"] != "extra_forbidden")
    *path, key = flaw["loc"]
    if flaw["type"] == "extra_forbidden":
        problem = f"has the unknown key {key!r}.{did_you_mean(str(key), KEYS - {key})}"
    elif flaw["type"] == "missing":
        problem = f"lacks the key {key!r}."
    else:
        path.append(key)
        problem = f"is {flaw['input']!r:.60}. {flaw['msg'].partition(' or instance')[0]}."
    raise OnnxqError(f"{label}: {_place(content, path)} {problem} {_REMEDY}")


def _place(content: Any, path: list[Any]) -> str:
    """Return a path such as layers['/fc/Gemm'].precision, since nobody counts entries."""
    text = ""
    for step in path:
        if not isinstance(content, list if isinstance(step, int) else dict):
            break
        content = content[step]
        if isinstance(step, int):
            name = isinstance(content, dict) and (content.get("name") or content.get("tensor"))
            text += f"[{name or step!r}]"
        else:
            text += f".{step}"
    return text.removeprefix(".") or "the plan"
