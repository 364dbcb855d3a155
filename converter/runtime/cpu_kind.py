"""The kind of this CPU: the best of the instruction sets that decide which kernels are fast."""

import platform

import numpy as np

from onnxq.runtime.cores import vector_flags

# NumPy 2.4 renamed its levels.
_KINDS = {
    "vnni": {"AVX512_CLX", "AVX512_ICL"},
    "avx512": {"AVX512_SKX", "X86_V4"},
    "avx2": {"AVX2", "X86_V3"},
}


def cpu_kind() -> str:
    if platform.machine().lower() in ("arm64", "aarch64"):
        return "arm"
    simd = np.show_config("dicts").get("SIMD Extensions", {})
    levels = {*simd.get("baseline", ()), *simd.get("found", ())}
    kind = next((name for name, marks in _KINDS.items() if marks & levels), "other")
    # It also dropped the level of Cascade Lake, the first with VNNI.
    return "vnni" if kind == "avx512" and "avx512_vnni" in vector_flags() else kind
