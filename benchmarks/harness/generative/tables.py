"""The benchmark's tables, and the targets that onnxq's rows are held to."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from harness.report import PEAK, SIZE, TIME, Column, Row

NAME = Column("name", "Model")
SOURCE = Column("source", "From")
PERPLEXITY = Column("wikitext_perplexity", "Perplexity", ".2f")
KL = Column("wikitext_kl", "KL", ".4f")
_OTHER_KL = Column("sst2_kl", "KL on SST-2", ".4f")
_AGREEMENT = Column("wikitext_agreement", "Same top token (%)", ".1f")


def _with_ratio(column: Column, noun: str) -> tuple[Column, Column]:
    return column, Column(f"{column.key}_ratio", f"× {noun}", ".3f")


def _speed(prefix: str) -> tuple[Column, ...]:
    return (
        *_with_ratio(Column(f"{prefix}prompt_ms", "Prompt (ms)", ".1f"), "prompt"),
        *_with_ratio(Column(f"{prefix}token_ms", "Token (ms)", ".2f"), "token"),
    )


_SIZES = _with_ratio(SIZE, "size")
_KLS = (*_with_ratio(KL, "KL"), *_with_ratio(_OTHER_KL, "KL on SST-2"))
IN_SESSIONS = (NAME, *_KLS, _AGREEMENT, PERPLEXITY, *_SIZES, *_speed(""), TIME, PEAK)
_CPU_TIME = Column("cpu_seconds", "CPU time (s)", ".0f")
BESIDE_BASELINE = (SOURCE, NAME, *_KLS, *_SIZES, *_with_ratio(TIME, "time"), _CPU_TIME, PEAK)
IN_OWN_RUNTIMES = (
    NAME,
    *(
        replace(x, key=x.key.replace("_", "_late_"))
        for x in (KL, _OTHER_KL, _AGREEMENT, PERPLEXITY)
    ),
    *_SIZES,
    *_speed("own_"),
    Column("instructions", "Built for"),
)
WITHOUT_DATA = (SOURCE, NAME, *_with_ratio(PERPLEXITY, "perplexity"), KL, *_SIZES)
SPEECH = (
    SOURCE,
    NAME,
    Column("words_kept", "Words kept (%)", ".1f"),
    Column("wer", "WER (%)", ".1f"),
    *_SIZES,
    *_with_ratio(Column("transcribe_ms", "All clips (ms)", ".0f"), "time"),
)
MEMORY = (
    NAME,
    Column("model_mb", "float32 (MB)", ".0f"),
    SIZE,
    TIME,
    PEAK,
    Column("peak_to_model", "Peak / float32", ".2f"),
    Column("gptq_layers", "GPTQ layers", "d"),
)
TARGETS = (
    SOURCE,
    NAME,
    Column("figure", "Figure"),
    Column("measured", "Measured", ".4g"),
    Column("target", "Target"),
    Column("verdict", "Verdict"),
)

_RELATIONS = {"<": operator.lt, "≤": operator.le, "≥": operator.ge}


@dataclass(frozen=True)
class Table:
    name: str
    """Of its files."""
    caption: str
    columns: Sequence[Column]
    rows: list[Row]


@dataclass(frozen=True)
class Target:
    figure: str
    key: str
    relation: str
    limit: float

    def verdict(self, row: Row) -> str:
        if self.key not in row:
            return "not measured"
        return "met" if _RELATIONS[self.relation](row[self.key], self.limit) else "MISSED"


def held_to(targets: Sequence[Target], rows: Iterable[Row]) -> list[Row]:
    """Return a row of `TARGETS` for each of `targets` in each of `rows`."""
    return [
        {
            "source": row.get("source"),
            "name": row["name"],
            "figure": target.figure,
            "measured": row.get(target.key),
            "target": f"{target.relation} {target.limit:g}",
            "verdict": target.verdict(row),
        }
        for row in rows
        for target in targets
    ]
