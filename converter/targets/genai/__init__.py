"""onnxruntime-genai on a CPU: that provider's kernels, and attention with a shared cache."""

from collections.abc import Iterator
from dataclasses import replace

import onnx_ir as ir

from onnxq.passes.core.editor import Pass
from onnxq.passes.core.graph import name_of
from onnxq.passes.core.plan import Plan
from onnxq.passes.lower.pack_qkv import PackQkv
from onnxq.targets import cpu
from onnxq.targets.genai.backend import Genai
from onnxq.targets.genai.cache import why_cache_is_copied
from onnxq.targets.genai.fuse_rotary import FuseRotary
from onnxq.targets.genai.fuse_skip_norms import FuseSkipNorms
from onnxq.targets.genai.group_queries import GroupQueries
from onnxq.targets.generating import GeneratingTarget
from onnxq.targets.rules import Breach, reconversion

_TITLE = "onnxruntime-genai"


def _lowering(plan: Plan) -> list[Pass]:
    return [*cpu.TARGET.lowering(plan), GroupQueries(), FuseRotary(), PackQkv(), FuseSkipNorms()]


def _cache_rule(model: ir.Model) -> Iterator[Breach]:
    # An encoder that the runtime takes fills the cache of its decoder.
    if not any(name_of(value).startswith("present") for value in model.graph.outputs):
        yield Breach(
            f"{_TITLE} needs a decoder with a key/value cache. Export one with --cache, or choose "
            "--target cpu."
        )
    elif reason := why_cache_is_copied(model):
        yield Breach(
            f"It copies the cache for each token: {reason}. {reconversion('genai')}", "slow"
        )


_AS_CPU = replace(
    cpu.TARGET,
    name="genai",
    title=_TITLE,
    lowering=_lowering,
    backend=Genai(),
    rules=replace(cpu.TARGET.rules, files=[*cpu.TARGET.rules.files, _cache_rule]),
)
TARGET = GeneratingTarget(**vars(_AS_CPU), why_cache_is_copied=why_cache_is_copied)
