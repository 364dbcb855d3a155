"""The report's page."""

from collections.abc import Sequence
from importlib.metadata import version

from onnxq.analysis.comparison.models import ModelComparer
from onnxq.analysis.comparison.result import Comparison
from onnxq.analysis.reporting.histograms import histograms_of
from onnxq.analysis.reporting.plots import depth_plot, histogram_plot
from onnxq.analysis.reporting.remedy import Command, remedies
from onnxq.analysis.reporting.verdict import verdict_of
from onnxq.data.split import Origin

_DRAWN_SUSPECTS = 4


def render_page(
    comparer: ModelComparer,
    result: Comparison,
    command: Command | None,
    verified_on: Origin | None = None,
    skip: Sequence[str] = (),
) -> str:
    """Return text that is valid UTF-8, even if a path is not. `skip` is known to help."""
    # Late, so that only a report pays for them.
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from plotly.offline import get_plotlyjs

    environment = Environment(
        loader=PackageLoader("onnxq.analysis.reporting", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    drawn = [(s, histograms_of(s, comparer)) for s in result.suspects[:_DRAWN_SUSPECTS]]
    page = environment.get_template("page.html").render(
        result=result,
        original=comparer.original,
        converted=comparer.converted,
        verdict=verdict_of(result, comparer.score.unchecked),
        cautions=comparer.score.cautions(),
        sample_kind="synthetic" if result.synthetic else verified_on,
        remedies=remedies(comparer, command, skip),
        is_rebuilt=command and command.is_rebuilt,
        drawn=[(suspect, histograms) for suspect, histograms in drawn if histograms],
        depth_plot=depth_plot,
        histogram_plot=histogram_plot,
        plotly=get_plotlyjs(),
        version=version("onnxq"),
    )
    return page.encode(errors="backslashreplace").decode()
