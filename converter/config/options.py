"""The kinds of option. Each checks a value, given in Python or typed as text, in one way."""

import math
import operator
import os
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

from pydantic import GetCoreSchemaHandler
from pydantic_core import core_schema

from onnxq.io.remote.trust import refuse_remote_code
from onnxq.io.remote.urls import is_url, scrubbed, shown
from onnxq.passes.core.errors import OnnxqError, did_you_mean
from onnxq.passes.core.precisions import Precision

OneOrMore = str | Iterable[str] | None
Role = Literal["read", "written", "code", "folder"]

_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "off", "0"), False)


def as_word(typed: str) -> str:
    """Return a choice or a key in the one spelling that onnxq uses."""
    return typed.strip().lower().replace("-", "_")


def flag_of(key: str) -> str:
    return "--pass" if key == "passes" else "--" + key.replace("_", "-")


def refusal(name: str, expected: str, value: object, hint: str = "") -> OnnxqError:
    return OnnxqError(f"{name} {expected}, not {scrubbed(repr(value)):.200}.{hint}")


@dataclass(frozen=True, eq=False)
class Option:
    """Annotates a field of a `Config`, which makes it a flag and a key too."""

    help: str
    metavar: str = "NAME"
    _: KW_ONLY
    short: str | None = None
    """A second flag, of one letter."""
    applies_to: Callable[[Precision], object] | None = None
    """Tells the precisions that take it, if not all do."""

    is_many: ClassVar[bool] = False
    """Whether its value is a tuple, and its flag may be repeated."""
    unit: ClassVar[str] = ""
    """What follows its plain form when that is typed."""

    def check(self, value: Any, name: str) -> Any:
        """Return the value in its plain form, or refuse it under this name."""
        raise NotImplementedError

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        def checked(value: Any, info: core_schema.ValidationInfo) -> Any:
            return None if value is None else self.check(value, flag_of(info.field_name or ""))

        return core_schema.with_info_before_validator_function(checked, handler(source))


@dataclass(frozen=True, eq=False, kw_only=True)
class Choice(Option):
    """One of some words, in any letter case. The help has a {} where they go."""

    words: Collection[str]

    def check(self, value: Any, name: str) -> str:
        words = {as_word(word): word for word in self.words}
        if (word := as_word(str(value))) not in words:
            expected = f"is one of {', '.join(self.words)}"
            raise refusal(name, expected, value, did_you_mean(word, self.words))
        return words[word]


@dataclass(frozen=True, eq=False)
class Count(Option):
    metavar: str = "N"
    _: KW_ONLY
    least: int = 0
    or_word: str = ""

    def check(self, value: Any, name: str) -> int | str:
        if self.or_word and as_word(str(value)) == self.or_word:
            return self.or_word
        with suppress(TypeError, ValueError):
            count = int(value) if isinstance(value, str) else operator.index(value)
            if count >= self.least:
                return int(count)
        word = self.or_word and f", or {self.or_word}"
        raise refusal(name, f"is a whole number from {self.least} up{word}", value)


@dataclass(frozen=True, eq=False, kw_only=True)
class Number(Option):
    """A finite number that `accepts` takes. `expected` says which in words."""

    expected: str
    accepts: Callable[[float], bool] = math.isfinite

    def check(self, value: Any, name: str) -> float:
        with suppress(TypeError, ValueError):
            number = float(value)
            if math.isfinite(number) and self.accepts(number) and not isinstance(value, bool):
                return number
        raise refusal(name, f"is {self.expected}", value)


class Size(Option):
    """A number of bytes. As text it needs a unit, since a bare 90 may well mean megabytes."""

    unit = "B"

    def check(self, value: Any, name: str) -> int:
        if isinstance(value, int | float) and not isinstance(value, bool):
            size = float(value)
        else:
            found = re.fullmatch(
                r"(\d{1,15}(?:\.\d*)?|\.\d+)\s*([kmg]i?b?|b)", str(value).strip().lower()
            )
            base = 1024 if found and "i" in found[2] else 1000
            size = float(found[1]) * base ** "bkmg".index(found[2][0]) if found else 0
        if not 1 <= size < math.inf:
            raise refusal(name, "is a size with its unit, such as 90MB or 1.5GB", value)
        return round(size)


def decibels(help: str) -> Number:
    return Number(help, "DB", expected="a number of decibels, such as 30")


def percentage(help: str) -> Number:
    # A fraction such as 0.98 would make a limit that cannot fail.
    expected = "a percentage above 1, such as 98"
    return Number(help, "PERCENT", expected=expected, accepts=lambda x: 1 < x <= 100)


def seconds(help: str) -> Number:
    return Number(help, "SECONDS", expected="a number of seconds above 0", accepts=lambda x: x > 0)


class Switch(Option):
    def check(self, value: Any, name: str) -> bool:
        if isinstance(value, str) and as_word(value) not in _TRUTHS:
            raise refusal(name, "is true or false", value)
        return _TRUTHS[as_word(value)] if isinstance(value, str) else bool(value)


@dataclass(frozen=True, eq=False, kw_only=True)
class Text(Option):
    """Text that `parse` takes. It is kept as typed, since file names and checkpoints hold it."""

    parse: Callable[[str, str], object] = lambda *_: None
    is_list: bool = False
    """Whether it is a list with commas, which Python and TOML may give as a list of their own."""

    def check(self, value: Any, name: str) -> str:
        is_list = self.is_list and isinstance(value, list | tuple)
        text = ",".join(map(str, value)) if is_list else str(value)
        self.parse(text, name)
        return text


class Names(Option):
    is_many = True

    def check(self, value: Any, name: str) -> tuple[str, ...]:
        names = as_tuple(value)
        if not all(isinstance(one, str) for one in names):
            raise refusal(name, "takes names or globs as text, such as Conv_5", value)
        return tuple(map(str, names))


@dataclass(frozen=True, eq=False)
class File(Option):
    """A path or a URL. In Python it may also be an object of the type `or_else`."""

    metavar: str = "FILE"
    _: KW_ONLY
    role: Role = "read"
    is_local: bool = False
    or_else: Any = ()

    def is_path(self, value: Any) -> bool:
        return isinstance(value, str | os.PathLike)

    def paths(self, value: Any) -> list[Any]:
        return [*filter(self.is_path, value if self.is_many else [value])]

    def moved(self, value: Any, move: Callable[[str], str]) -> Any:
        """Return the value with `move` applied to its paths."""
        each = [move(x) if self.is_path(x) else x for x in (value if self.is_many else [value])]
        return each if self.is_many else each[0]

    def check(self, value: Any, name: str) -> Any:
        if not self.is_path(value):
            if isinstance(value, self.or_else):
                return value
            raise refusal(name, "is a path", value)
        if self.role == "code":
            refuse_remote_code(name, value)
        if self.is_local and is_url(value):
            raise OnnxqError(f"{name} takes a local path, not the URL {shown(value)}.")
        # A Path drops the slash, and a file would get the folder's name.
        if self.role == "written" and str(value).endswith(("/", "\\")):
            raise refusal(name, "names a file", shown(value), " That is a folder.")
        return value


class Files(File):
    is_many = True

    def check(self, value: Any, name: str) -> tuple[Any, ...]:
        return tuple(File.check(self, one, name) for one in as_tuple(value))


def is_unset(value: Any, option: Option | None) -> bool:
    """An empty path is a mistake, as from a variable that is not set. Other empty text is none."""
    return value is None or (isinstance(value, str) and not value and not isinstance(option, File))


def as_tuple(value: Any) -> tuple[Any, ...]:
    is_one = isinstance(value, str | os.PathLike) or not isinstance(value, Iterable)
    return (() if value == "" else (value,)) if is_one else tuple(value)
