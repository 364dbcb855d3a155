"""The report's page."""

from collections.abc import Sequence
from importlib.metadata import version

from onnxq.analysis.comparison import measures
from onnxq.analysis.comparison.layers import worst_first
from onnxq.analysis.comparison.models import ModelComparer
from onnxq.analysis.comparison.result import Comparison
from onnxq.analysis.figures import Limits
from onnxq.analysis.reporting.command import Command, precision_of_file
from onnxq.analysis.reporting.histograms import Histograms
from onnxq.analysis.reporting.plots import depth_plot
from onnxq.analysis.reporting.remedy import remedies
from onnxq.analysis.reporting.samples.canvas import BADGE_SIZE
from onnxq.analysis.reporting.samples.changes import changed_heads, deciding_first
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
    environment.globals["badge_size"] = BADGE_SIZE
    histograms = Histograms(comparer)
    tokenizer = next(iter(command.flags.get("--tokenizer", ())), None) if command else None
    changes = changed_heads(comparer.scorer, comparer.score, comparer.converted, tokenizer)
    page = environment.get_template("page.html").render(
        result=result,
        original=comparer.original,
        converted=comparer.converted,
        precision=precision_of_file(comparer),
        gate=Limits(result.min_sqnr, result.min_agreement),
        worst_layer=next(iter(worst_first(result.layers)), None),
        cautions=comparer.score.cautions(),
        sample_kind="synthetic" if result.synthetic else verified_on,
        remedies=[*remedies(comparer, result, command, skip)],
        is_rebuilt=command and command.converted,
        changes=[] if result.synthetic else [*changes],
        heads=deciding_first(comparer.score),
        measures=measures,
        histograms=histograms,
        drawn=[*filter(histograms.of_suspect, result.suspects[:_DRAWN_SUSPECTS])],
        depth_plot=depth_plot,
        plotly=get_plotlyjs(),
        version=version("onnxq"),
    )
    return page.encode(errors="backslashreplace").decode()
