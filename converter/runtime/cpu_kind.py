"""The kind of this CPU: the best of the instruction sets that decide which kernels are fast."""

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

_KINDS = {"vnni": "AVX512VNNI", "avx512": "AVX512BW", "avx2": "AVX2"}


def cpu_kind() -> str:
    return next((name for name, flag in _KINDS.items() if __cpu_features__.get(flag)), "other")
