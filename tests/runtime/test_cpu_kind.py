import numpy as np
import pytest

from onnxq.runtime import cpu_kind


@pytest.mark.parametrize(
    ("simd", "flags", "kind"),
    [
        ({"baseline": ["NEON", "ASIMD"]}, ["asimd"], "other"),
        ({"baseline": ["X86_V3"]}, [], "avx2"),
        ({"found": ["AVX2", "AVX512_SKX"]}, [], "avx512"),
        ({"found": ["AVX2", "AVX512_SKX", "AVX512_CLX"]}, [], "vnni"),
        ({"found": ["X86_V3", "X86_V4"]}, ["avx512bw"], "avx512"),
        ({"found": ["X86_V3", "X86_V4"]}, ["avx512_vnni"], "vnni"),
        ({"found": ["X86_V3", "X86_V4", "AVX512_ICL"]}, [], "vnni"),
    ],
)
def test_the_kind_is_told_in_old_and_new_numpy(simd, flags, kind, monkeypatch):
    monkeypatch.setattr(np, "show_config", lambda _: {"SIMD Extensions": simd})
    monkeypatch.setattr(cpu_kind, "vector_flags", lambda: flags)
    assert cpu_kind.cpu_kind() == kind
