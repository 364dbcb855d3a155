"""What `onnxq convert` and `onnxq finetune` print."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from onnxq.cli import console
from onnxq.conversion.advice import place_of
from onnxq.conversion.folders.result import FolderConversion
from onnxq.conversion.islands import FloatIsland
from onnxq.conversion.result import Attempt, BrokenError, BudgetOutcome, Conversion, Evidence
from onnxq.io.remote.urls import Name, shown
from onnxq.passes.core.errors import some_of
from onnxq.runtime.cpu_kind import cpu_kind
from onnxq.targets.names import target_named

_MOST_LEFT = 30
_SAMPLE_KINDS = {
    "held-out": "that calibration did not see",
    "synthetic": "of synthetic input",
}


def save_and_print(
    result: Conversion, source: Name, output: Name, *, as_json: bool, training: Sequence[str] = ()
) -> None:
    """The evidence on a broken model is printed too, before the command fails."""
    refusal = None
    try:
        result.save(output)
    except BrokenError as error:
        refusal, output = error, error.output
    if as_json:
        names = {"model": shown(source), "output": shown(output)}
        console.print_json(names | result.to_dict())
    else:
        _print_summary(result, source, output, training)
    if refusal:
        raise refusal


def _print_summary(result: Conversion, source: Name, output: Name, training: Sequence[str]) -> None:
    evidence, facts = result.evidence, result.to_dict()
    before, after = result.original_size_bytes, result.size_bytes
    counts = Counter(facts["layer_counts"])
    steps = [f"{step.replace('_', ' ')} ({len(names)})" for step, names in facts["steps"].items()]
    sizes = f"{console.file_size(before)} -> {console.file_size(after)} ({after / before:.0%})"
    rows = {
        "Verdict": console.verdict_lines(evidence),
        "Differs": console.text_lines(evidence),
        "Layers": [", ".join(f"{n} {name}" for name, n in counts.most_common()) or "none"],
        "Fallback": _fallback_lines(facts["layers"], facts["float32_nodes"]),
        "In float": _island_lines(result.float_islands),
        "Weights": _storage_lines(facts["other_weights"]),
        "Steps": [", ".join(steps)] if steps else [],
        "Training": training,
        "Size": [sizes, *_wide_lines(result)],
        "Graphs": _graph_lines(facts),
        "Left": _left_lines(result),
        "Accuracy": _accuracy_lines(evidence),
        "Run by": str(evidence.verified_with).split("; "),
        "Budget": _budget_lines(result.budget),
        "Latency": _latency_lines(evidence),
        "Loads on": _version_lines(result),
        "Target": _target_lines(result),
        "Tried": _attempt_lines(result.candidates),
    }
    console.say(f"{shown(source)} -> {shown(output)}", "bold")
    for title, lines in rows.items():
        style = console.verdict_style(evidence) if title == "Verdict" else ""
        console.print_titled(f"  {title:<10}", lines, style)


def _fallback_lines(layers: list[dict[str, str]], float32_nodes: dict[str, str]) -> list[str]:
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for layer in (layer for layer in layers if layer["reason"]):
        groups[layer["precision"], layer["reason"]].append(layer["alias"])
    listed = {layer["name"] for layer in layers}
    for name, reason in float32_nodes.items():
        if name not in listed:
            groups["fp32", reason].append(name)
    return [f"{some_of(names)}: {kind}, {reason}" for (kind, reason), names in groups.items()]


def _island_lines(islands: Sequence[FloatIsland]) -> list[str]:
    if not islands:
        return []
    nodes, largest = sum(len(island.nodes) for island in islands), islands[0]
    return [
        f"{console.counted(nodes, 'node')} between integer layers, "
        f"in {console.counted(len(islands), 'island')}",
        f"the largest, from {largest.nodes[0]}: {some_of(largest.ops)}",
    ]


def _storage_lines(precisions: dict[str, str]) -> list[str]:
    groups: dict[str, list[str]] = defaultdict(list)
    for name, precision in precisions.items():
        if precision != "fp32":
            groups[precision.removesuffix("_weight")].append(name)
    return [
        f"{some_of(x)}: stored as {kind}, and dequantized for use" for kind, x in groups.items()
    ]


def _wide_lines(result: Conversion) -> list[str]:
    return [
        f"{x.percent:.0f}% of the weights stayed wide, {some_of(x.names)}: {x.reason}"
        for x in result.wide_weights
        if x.percent >= 1
    ]


def _graph_lines(facts: dict[str, Any]) -> list[str]:
    """Those of a recorded program are each judged alone."""
    graphs = facts["graphs"] if "unconverted" in facts else {}
    return [
        f"{name}: {x['precision']}, {console.file_size(x['size_bytes'])}, {x['verdict']}: "
        + x["finding"]
        for name, x in graphs.items()
    ] + [f"{name}: copied, as it has no recorded feeds" for name in facts.get("unconverted", ())]


def _left_lines(result: Conversion) -> list[str]:
    names = result.left_behind if isinstance(result, FolderConversion) else []
    rest = f" and {len(names) - _MOST_LEFT} more" if len(names) > _MOST_LEFT else ""
    return (
        [f"behind, as no client reads them: {', '.join(names[:_MOST_LEFT])}{rest}"] if names else []
    )


def _accuracy_lines(evidence: Evidence) -> list[str]:
    figures = f"SQNR {console.decibels(evidence.sqnr_db)}"
    if len(evidence.outputs) > 1:
        figures += f" on the worst of {len(evidence.outputs)} outputs"
    if evidence.centered_sqnr_db is not None:
        figures += f", centered {console.decibels(evidence.centered_sqnr_db)}"
    samples = console.counted(evidence.samples, "sample")
    return [figures, f"on {samples} {_SAMPLE_KINDS[evidence.verified_on]}"]


def _budget_lines(budget: BudgetOutcome | None) -> list[str]:
    if budget is None:
        return []
    drop = "" if budget.drop is None else f", and a drop of {budget.drop:.3g}"
    return [
        f"met with {len(budget.widened)} in fallback{drop}; the search saw none of these samples"
    ]


def _attempt_lines(attempts: Sequence[Attempt]) -> list[str]:
    width, lines = max((len(x.name) for x in attempts), default=0), []
    for one in attempts:
        time = "" if one.latency_ms is None else console.milliseconds(one.latency_ms)
        size = console.file_size(round(one.size_bytes, 2 - len(str(one.size_bytes))))
        figures = f"{one.name:<{width}}  {one.verdict:<8}  about {size}"
        lines.append("  ".join(filter(None, (figures, time))))
    return lines + [f"chose {x.name}: {x.chosen_as}" for x in attempts if x.chosen_as]


def _latency_lines(evidence: Evidence) -> list[str]:
    before, after = evidence.original_latency_ms, evidence.latency_ms
    if before is None or after is None:
        return []
    times = " -> ".join(map(console.milliseconds, (before, after)))
    lines = [f"{times} ({after / before:.2f}x) {place_of(evidence)}"]
    if decoding := evidence.decode_tokens_per_second:
        reading = evidence.prompt_tokens_per_second
        lines.append(f"for a prompt and a reply, at {reading:,.0f} and {decoding:,.0f} tokens/s")
    return lines


def _version_lines(result: Conversion) -> list[str]:
    target = target_named(result.plan.target)
    if target.backend.is_emulation or result.plan.precision in target.support.refused_precisions:
        return []
    return [f"{console.releases_from(result.oldest_onnxruntime)}, with opset {result.opset}"]


def _target_lines(result: Conversion) -> list[str]:
    target, found = target_named(result.plan.target), result.evidence.verified_with
    cpu, lines = result.plan.settings.get("cpu", cpu_kind()), [target.title]
    if target.kernels.rates and not target.backend.is_emulation:
        is_here = cpu == cpu_kind()
        note = "like this one; --cpu names another" if is_here else f"but run on {cpu_kind()} here"
        lines[0] += f", for {cpu} {note}"
    if target.backend.is_emulation and found and found.emulated:
        lines.append(
            f"`onnxq inspect --target {target.name}` lists what it would refuse or run slowly"
        )
    return lines
