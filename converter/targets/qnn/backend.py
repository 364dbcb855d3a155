"""Qualcomm's simulator takes seconds for a sample, so it first only checks the emulation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxq.runtime.hosting.host import Host
from onnxq.runtime.session import Session
from onnxq.targets.backend import Emulation, Use

HOST = Host("QNN", Path(__file__).with_name("host.py"), "pip install 'onnxq[qnn]'", slowness=10)

_SAMPLES = 4
# Two runtimes that only round otherwise come about this close.
_SAME_DB = 1.0
# Of an output's signal: what float32 itself loses.
_LEAST_NOISE, _FAR = 1e-12, 1e30


@dataclass(frozen=True)
class Qnn(Emulation):
    host: Host | None = HOST
    is_slow = True
    runs_originals = False

    def on_host(self, model: ir.Model, label: str, use: Use) -> Session:
        simulator = super().on_host(model, label, use)
        if use.is_timed:
            simulator.for_timing = self.on_ort(model, label, use)
        if (
            use.runtime.plugin
            or use.stage == "limit"
            or use.original is None
            or not (feeds := use.feeds(_SAMPLES))
        ):
            return simulator
        emulation = simulator.for_timing or self.on_ort(model, label, use)
        sessions = use.runtime.open(use.original, "the original"), emulation, simulator
        expected, *others = ([x.named(feed) for feed in feeds] for x in sessions)
        gaps = [
            10 * math.log10(_noise(expected, others[1], name) / _noise(expected, others[0], name))
            for name in expected[0].keys() & others[0][0].keys()
        ]
        if (gap := max(map(abs, gaps), default=0)) > _SAME_DB:
            note = f"since ONNX Runtime's emulation was {gap:.1f} dB off on {len(feeds)} samples"
            simulator.verified_with = simulator.verified_with.noting(note)
            return simulator
        real = simulator.verified_with
        note = f"{real}, was within {gap:.1f} dB of it on {len(feeds)} samples"
        emulation.verified_with = emulation.verified_with.noting(note)
        return emulation


def _noise(
    expected: Sequence[dict[str, Any]], actual: Sequence[dict[str, Any]], name: str
) -> float:
    want, got = (
        np.concatenate([np.ravel(x[name]) for x in runs], dtype=float)
        for runs in (expected, actual)
    )
    if want.shape != got.shape:  # The number of boxes, say, depends on the values.
        return _FAR * abs(want.size - got.size)
    finite = np.isfinite(want)
    errors = np.nan_to_num(want[finite] - got[finite], nan=_FAR, posinf=_FAR, neginf=_FAR)
    return float(errors @ errors + _LEAST_NOISE * (1 + want[finite] @ want[finite]))
