"""TensorRT-RTX. It is a sibling of TensorRT with limits of its own, so its refusal only warns."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxq.runtime.hosting.host import Host
from onnxq.runtime.hosting.session import HostedSession, is_portable
from onnxq.runtime.hosting.worker import HostError
from onnxq.runtime.verified_with import VerifiedWith
from onnxq.targets.backend import Emulation, Use

HOST = Host("TensorRT-RTX", Path(__file__).with_name("host.py"), "pip install 'onnxq[tensorrt]'", 4)


class Build(HostedSession):
    """A run builds an engine for the sizes of the feed, and returns its size in bytes."""

    def __init__(self, model: ir.Model, label: str) -> None:
        super().__init__(HOST, model, label, runs=False)

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        return [int(self._ask(self.typed(feed))["size"])]

    def like(self, model: ir.Model) -> HostedSession:
        return Build(model, self._label)


@dataclass(frozen=True)
class Tensorrt(Emulation):
    host: Host | None = HOST
    is_authority = False

    def obstacle(self, model: ir.Model, use: Use) -> str:
        return super().obstacle(model, use) or (
            "" if HOST.start()[1]["has_gpu"] else "there is no GPU here"
        )

    def hosted(self, model: ir.Model, label: str, use: Use) -> HostedSession:
        return HostedSession(HOST, model, label, runs=True)

    def confirm(
        self, found: VerifiedWith, model: ir.Model, label: str, use: Use
    ) -> tuple[VerifiedWith, list[str]]:
        if not found.emulated or not self.is_wanted(use):
            return found, []
        if use.runtime.custom_ops or not is_portable(model) or HOST.lack():
            return found, []
        build, feed = Build(model, label), use.feeds(1)[-1]
        try:
            build.run(feed)
        except HostError as error:
            return found.noting(f"{HOST.name} refused it"), [build.explain(error, feed)]
        return found.noting(
            f"{HOST.name} {build.verified_with.version} built an engine from it"
        ), []
