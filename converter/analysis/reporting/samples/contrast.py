"""What the page shows of two answers to one sample."""

from dataclasses import dataclass, field

MOST_LINES = 12
LONGEST_TEXT = 400


@dataclass(frozen=True)
class Line:
    text: str
    kind: str = ""
    """`lost` or `new`, if only this answer has it."""
    badge: str = ""
    """The text of its badge in the picture."""
    colour: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Shape:
    kind: str
    path: str
    """As SVG writes it, in hundredths of the picture's width."""
    title: str = ""


@dataclass(frozen=True)
class Badge:
    kind: str
    text: str
    left: float
    top: float
    target: tuple[float, float]


@dataclass(frozen=True)
class Answer:
    lines: list[Line]
    shapes: list[Shape] = field(default_factory=list)
    badges: list[Badge] = field(default_factory=list)
    mask: str | None = None
    sound: str | None = None


@dataclass(frozen=True)
class Contrast:
    note: str
    answers: list[Answer]
    """The original's, and then the converted model's."""
    aspect: float | None = None
    """The width over the height, if the answers are drawn."""
    legend: tuple[str, ...] = ()
    """The keys of the explanations that it needs."""


def shortened(text: str, most: int = LONGEST_TEXT) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def bounded(lines: list[Line]) -> list[Line]:
    rest = len(lines) - MOST_LINES
    return lines if rest <= 0 else [*lines[:MOST_LINES], Line(f"and {rest:,} more")]
