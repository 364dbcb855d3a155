"""The report's page."""

from collections.abc import Sequence
from importlib.metadata import version

from onnxq.comparison.result import Comparison
from onnxq.comparison.study import Study
from onnxq.data.batches import Batch
from onnxq.data.split import Origin
from onnxq.files.load import LoadedModel
from onnxq.reporting.histograms import histograms_of
from onnxq.reporting.plots import depth_plot, histogram_plot
from onnxq.reporting.remedy import Setup, remedies
from onnxq.reporting.verdict import verdict_of
from onnxq.runtime.session import Runtime
from onnxq.spool import Spool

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
    study = Study(original, converted, batches, runtime, is_synthetic=verified_on == "synthetic")
    return render_page(study, study.result, None, verified_on=verified_on, command=command)


def render_page(
    study: Study,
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
        loader=PackageLoader("onnxq.reporting", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    drawn = [(s, histograms_of(s, study)) for s in result.suspects[:_DRAWN_SUSPECTS]]
    page = environment.get_template("page.html").render(
        result=result,
        original=study.original,
        converted=study.converted,
        verdict=verdict_of(result, study.outputs.unchecked),
        cautions=study.outputs.cautions(),
        sample_kind="synthetic" if result.synthetic else verified_on,
        remedies=remedies(study, setup, command),
        is_rebuilt=setup is not None,
        drawn=[(suspect, histograms) for suspect, histograms in drawn if histograms],
        depth_plot=depth_plot,
        histogram_plot=histogram_plot,
        plotly=get_plotlyjs(),
        version=version("onnxq"),
    )
    return page.encode(errors="backslashreplace").decode()
