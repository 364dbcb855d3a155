"""distilgpt2 in int4 with no data, beside ONNX Runtime's quantizer."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from harness.generative import language
from harness.generative.lineup import FLOAT32, Lineup
from harness.generative.models import DISTILGPT2
from harness.generative.tables import TARGETS, WITHOUT_DATA, Table, Target, held_to
from harness.generative.workspace import GRAPH, Workspace

_OURS, _PEER = "onnxq int4", "ONNX Runtime, with Gemm, blocks of 32"
_PEERS = {
    "ONNX Runtime's defaults": ("ort-defaults", {}),
    _PEER: ("ort-gemm-32", {"gemms": True, "block_size": 32}),
}
_TARGETS = (
    Target("× the peer's perplexity", "wikitext_perplexity_ratio", "≤", 1),
    Target("× its size", "size_mb_ratio", "<", 1),
)


def tables(space: Workspace, options: argparse.Namespace) -> Iterator[Table]:
    def peer(source: Path, suffix: str, settings: dict[str, int]) -> Path:
        def make(folder: Path) -> None:
            paths = {"model": source / GRAPH, "output": folder / GRAPH}
            space.call("onnxruntime", "nbits.quantize", **paths, **settings)

        return space.kept(f"{source.name}.{suffix}", make, source)

    def convert(source: Path, single_file: bool) -> Path:
        return space.convert(source / GRAPH if single_file else source, "int4_weight")

    texts = {"wikitext": language.read_texts(space, DISTILGPT2, options.windows)["wikitext"]}
    rows = []
    for form, single_file in {"file": True, "folder": False}.items():
        lineup = Lineup()
        lineup.enter(FLOAT32, space.export, f"distilgpt2-{form}", DISTILGPT2, single_file)
        for name, recipe in _PEERS.items():
            lineup.derive(name, peer, *recipe)
        lineup.derive(_OURS, convert, single_file)
        language.score(lineup, space, texts)
        rows += [{"source": form} | row for row in lineup.relative_to(_PEER)]
    yield Table("sessions", f"As ratios to the peer: {_PEER}", WITHOUT_DATA, rows)
    ours = [row for row in rows if row["name"] == _OURS]
    yield Table("targets", "Targets", TARGETS, held_to(_TARGETS, ours))
