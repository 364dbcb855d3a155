"""OpenVINO's CPU device, which picks the type of float nodes by the CPU that it runs on."""

from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from onnxq.runtime.hosting.host import Host
from onnxq.runtime.hosting.session import HostedSession
from onnxq.targets.backend import Emulation, Use

HOST = Host("OpenVINO", Path(__file__).with_name("host.py"), "pip install 'onnxq[openvino]'")


@dataclass(frozen=True)
class Openvino(Emulation):
    host: Host | None = HOST
    remedy = (
        "If it computes in 16 bits, set its INFERENCE_PRECISION_HINT to f32, as --cpu does here."
    )

    def hosted(self, model: ir.Model, label: str, use: Use) -> HostedSession:
        assert self.host is not None
        # No kind that can be named is sure to have bfloat16.
        settings = {"INFERENCE_PRECISION_HINT": "f32"} if use.runtime.cpu else {}
        return HostedSession(self.host, model, label, **settings)
