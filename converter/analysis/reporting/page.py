"""The report's page."""

from collections.abc import Sequence
from importlib.metadata import version

from onnxq.analysis.comparison.models import ModelComparer
from onnxq.analysis.comparison.result import Comparison
from onnxq.analysis.reporting.histograms import histograms_of
from onnxq.analysis.reporting.plots import depth_plot, histogram_plot
from onnxq.analysis.reporting.remedy import Setup, remedies
from onnxq.analysis.reporting.verdict import verdict_of
from onnxq.data.batches import Batch
from onnxq.data.split import Origin
from onnxq.io.load import LoadedModel
from onnxq.io.spool import Spool
from onnxq.runtime.session import Runtime

_DRAWN_SUSPECTS = 4


def report_page(
    original: LoadedModel,
    converted: LoadedModel,
    batches: Spool[Batch],
    runtime: Runtime,
    *,
    verified_on: Origin,
    command: Sequence[str] = (),
) -> str:
    """Compare a model that `convert` has just made, and return the page. No model is changed.

    `command` holds the words that made it, from "onnxq" on, and suggestions add to those.
    """
    comparer = ModelComparer(
        original, converted, batches, runtime, is_synthetic=verified_on == "synthetic"
    )
    return render_page(comparer, comparer.result, None, verified_on=verified_on, command=command)


def render_page(
    comparer: ModelComparer,
    result: Comparison,
    setup: Setup | None,
    *,
    verified_on: Origin | None = None,
    command: Sequence[str] = (),
) -> str:
    """Return text that is valid UTF-8, even if a path is not."""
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
        verdict=verdict_of(result, comparer.outputs.unchecked),
        cautions=comparer.outputs.cautions(),
        sample_kind="synthetic" if result.synthetic else verified_on,
        remedies=remedies(comparer, setup, command),
        is_rebuilt=setup is not None,
        drawn=[(suspect, histograms) for suspect, histograms in drawn if histograms],
        depth_plot=depth_plot,
        histogram_plot=histogram_plot,
        plotly=get_plotlyjs(),
        version=version("onnxq"),
    )
    return page.encode(errors="backslashreplace").decode()
