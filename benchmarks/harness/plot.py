"""Accuracy against latency, with a panel for each model."""

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from harness.report import Row

_PANELS_ACROSS = 3
_MARKERS = "***os^D<>vP"


def plot(rows: Sequence[Row], tools: Sequence[str], path: Path) -> None:
    """Draw the rows that have both figures. Each of `tools` keeps its marker in every panel."""
    points = [row for row in rows if "sqnr_db" in row and "latency_share" in row]
    if not (models := list(dict.fromkeys(row["model"] for row in points))):
        return
    across = min(len(models), _PANELS_ACROSS)
    down = math.ceil(len(models) / across)
    figure = Figure(figsize=(3.2 * across + 1.8, 2.9 * down + 0.4), layout="constrained")
    legend: dict[str, Line2D] = {}
    for number, model in enumerate(models, 1):
        axes = figure.add_subplot(down, across, number, title=model, xscale="log")
        legend["float32"] = axes.axvline(1, color="grey", linestyle=":")
        for row in (row for row in points if row["model"] == model):
            index = tools.index(row["name"])
            style = f"C{index}{_MARKERS[index]}"
            (legend[row["name"]],) = axes.plot(
                row["latency_share"], row["sqnr_db"], style, markersize=14 if "*" in style else 8
            )
        axes.xaxis.set_major_locator(LogLocator(base=2, subs=(1, 1.5)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{share:.2g}"))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.margins(0.15)
        axes.grid(alpha=0.25)
    figure.supxlabel("Latency as a share of float32's (lower is better)", fontsize="medium")
    figure.supylabel("Output SQNR in dB (higher is better)", fontsize="medium")
    figure.legend(legend.values(), legend.keys(), loc="outside right center", frameon=False)
    # The same figures give the same bytes.
    with rc_context({"svg.hashsalt": "onnxq", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
