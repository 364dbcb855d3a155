"""KL divergence against size, with a panel for each text."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from harness.report import Row

_PANELS = {"wikitext_late_kl": "WikiText-2", "sst2_late_kl": "SST-2"}
# By what the names of its rows start with.
_STYLES = {"onnxq": "C0o-", "llama.cpp": "C1s-", "genai builder": "C2^"}


def plot_kl(rows: Sequence[Row], path: Path) -> None:
    figure = Figure(figsize=(7.2, 3.2), layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, 2, sharey=True), _PANELS.items(), strict=True):
        axes.set(title=title, yscale="log", xlabel="Size (MB)")
        for tool, style in _STYLES.items():
            own = (row for row in rows if row["name"].startswith(tool) and key in row)
            if points := sorted((row["size_mb"], row[key], row["name"]) for row in own):
                sizes, divergences, names = zip(*points, strict=True)
                axes.plot(sizes, divergences, style, label=tool, markersize=5)
                for name, *place in (
                    zip(names, sizes, divergences, strict=True) if tool == "llama.cpp" else ()
                ):
                    axes.annotate(
                        name.split()[-1], place, (4, 4), textcoords="offset points", size=8
                    )
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_locator(NullLocator())
        axes.margins(0.28, 0.1)
        axes.grid(alpha=0.25)
    figure.axes[0].set_ylabel("KL divergence (lower is better)")
    figure.axes[0].legend(frameon=False, fontsize="small")
    # The same figures give the same bytes.
    with rc_context({"svg.hashsalt": "onnxq", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
