"""The report's figures, as Plotly's JSON."""

import html
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxq.analysis.comparison.grids import Spread
from onnxq.analysis.comparison.layers import LayerError
from onnxq.analysis.comparison.suspects import Suspect
from onnxq.analysis.comparison.tensors import TensorError
from onnxq.passes.core.formats import NumberFormat

Figure = dict[str, Any]

# The page puts in the colours of its theme.
_BLUE, _ORANGE, _RED, _GREY = ({"css": name} for name in ("--blue", "--orange", "--red", "--muted"))
_SERIES = (("cumulative", _BLUE), ("isolated", _ORANGE), ("fused", _RED))
_CARD, _FAINT = {"css": "--card"}, {"css": "--line"}
_LABELLED_SUSPECTS = 3
_CROWDED_POINTS = 300
_MOST_DRAWN_BITS = 8


def depth_plot(rows: Sequence[LayerError | TensorError], suspects: Sequence[Suspect]) -> Figure:
    """Plot each kind of error in graph order. What is exact has no point."""
    labels = [f"<b>{_text(row.alias)}</b><br>{_text(row.name)}" for row in rows]
    figures = {kind: [_sqnr(row, kind) for row in rows] for kind, _ in _SERIES}
    traces = [
        {
            "name": f"{kind.capitalize()} SQNR",
            "y": figures[kind],
            "text": labels,
            "mode": "lines+markers" if kind == "cumulative" else "markers",
            "line": {"color": colour, "width": 2},
            "marker": {
                "color": colour,
                "symbol": "diamond-open" if kind == "fused" else "circle",
                "size": 3 if kind == "cumulative" or len(rows) > _CROWDED_POINTS else 7,
            },
            "hovertemplate": f"%{{text}}<br>{kind} SQNR %{{y:.1f}} dB<extra></extra>",
        }
        for kind, colour in _SERIES
        if any(figure is not None for figure in figures[kind])
    ]
    places = {row.name: index for index, row in enumerate(rows) if isinstance(row, LayerError)}
    notes = [
        # Each at its own distance, since the worst layers are often neighbours.
        {"x": places[s.node], "y": s.sqnr_db, "text": _text(s.alias), "ax": 0, "ay": 22 + 20 * rank}
        | {"arrowcolor": _GREY, "arrowhead": 0, "arrowwidth": 1, "standoff": 4, "bgcolor": _CARD}
        for rank, s in reversed(list(enumerate(suspects[:_LABELLED_SUSPECTS])))
        if s.is_layer and s.node in places
    ]
    layout = _layout(320, "Layer, in the order of the graph", "SQNR, dB (higher is better)") | {
        "annotations": notes,
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "hovermode": "closest",
    }
    return {"data": traces, "layout": layout}


def histogram_plot(spread: Spread) -> Figure:
    """Return bars for the page to fill, with the grid's points beneath and red where it ends."""
    grid, edges = spread.format, spread.edges
    if grid.is_float:
        start, stop, unit = edges[0], math.log2(grid.highest), "log₂ |value / scale|"
    else:
        start, stop, unit = grid.lowest - 0.5, grid.highest + 0.5, "value / scale + zero point"
    centres = (edges[:-1] + edges[1:]) / 2
    bars = {
        "type": "bar",
        "x": centres.round(3).tolist(),
        "width": float(edges[1] - edges[0]),
        "marker": {
            "color": [_BLUE if start <= centre <= stop else _RED for centre in centres],
            "line": {"width": 0},
        },
        "hovertemplate": "%{y:,} near %{x}<extra></extra>",
    }
    points = _points_of(grid)
    rug = {"x": points, "y": [0] * len(points), "yaxis": "y2", "mode": "markers"} | {
        "marker": {"symbol": "line-ns", "size": 6, "line": {"color": _GREY, "width": 0.5}},
        "hoverinfo": "skip",
    }
    layout = _layout(190, unit, "Count")
    layout["xaxis"]["range"] = [float(edges[0]), float(edges[-1])]
    layout["yaxis"] |= {"type": "log", "domain": [0.1, 1]}
    layout["yaxis2"] = {"domain": [0, 0.08], "visible": False, "fixedrange": True}
    layout["xaxis"]["anchor"] = "y2"
    layout["shapes"] = [
        {"type": "rect", "x0": float(x0), "x1": float(x1), "yref": "paper", "y0": 0, "y1": 1}
        | {"fillcolor": _RED, "opacity": 0.1, "line": {"width": 0}, "layer": "below"}
        for x0, x1 in ((edges[0], start), (stop, edges[-1]))
    ]
    return {"data": [bars, rug], "layout": layout}


def _points_of(grid: NumberFormat) -> list[float]:
    if grid.onnx_type.bitwidth > _MOST_DRAWN_BITS:
        return []
    if not grid.is_float:
        return list(range(int(grid.lowest), int(grid.highest) + 1))
    codes = np.arange(2**grid.onnx_type.bitwidth, dtype=np.uint8)
    values = codes.view(grid.onnx_type.numpy()).astype(np.float64)
    return list(np.log2(values[np.isfinite(values) & (values > 0)]).round(3).tolist())


def _layout(height: int, x_title: str, y_title: str) -> Figure:
    axis = {"gridcolor": _FAINT, "zeroline": False, "automargin": True}
    return {
        "height": height,
        "margin": {"l": 10, "r": 10, "t": 8, "b": 10},
        "font": {"family": "system-ui, sans-serif", "size": 11, "color": _GREY},
        "paper_bgcolor": _CARD,
        "plot_bgcolor": _CARD,
        "showlegend": False,
        "xaxis": axis | {"title": {"text": x_title, "standoff": 6}, "showgrid": False},
        "yaxis": axis | {"title": {"text": y_title, "standoff": 6}},
    }


def _sqnr(row: LayerError | TensorError, kind: str) -> float | None:
    error = getattr(row, kind, None)
    return None if error is None or error.sqnr_db is None else round(error.sqnr_db, 2)


def _text(name: object) -> str:
    """Plotly draws some HTML, links included, and knows no entity for quotes."""
    return html.escape(str(name), quote=False)
