"""Flags, made from the configs. The library checks their values, as it does Python's."""

import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from onnxq.cli.config_file import apply_config
from onnxq.config.base import Config
from onnxq.config.options import Choice, File, Option, Switch, flag_of
from onnxq.exporting.prefixes import split_prefix
from onnxq.io.remote.urls import Url, located, shown

Command = TypeVar("Command", bound=Callable[..., Any])


class _PathOrUrl(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        place = located(value)
        return place if isinstance(place, Url) else super().convert(value, param, ctx)


class _Model(_PathOrUrl):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if split_prefix(value)[0] else super().convert(value, param, ctx)


class _Output(_PathOrUrl):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        # Path drops the slash, and a file would get the folder's name.
        if str(value).endswith(("/", os.sep)):
            refusal = click.BadParameter(
                f"{shown(value)} is a folder. Name a file in it.", ctx, param
            )
            if not (ctx and self is FILE_OR_FOLDER):
                raise refusal
            ctx.meta[_FOLDER_REFUSAL] = refusal
        return super().convert(value, param, ctx)


class _Word(click.types.StringParamType):
    def __init__(self, words: Iterable[str]) -> None:
        self._words = words

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(word) for word in self._words if word.startswith(incomplete.lower())]


PATH = _PathOrUrl(path_type=Path, readable=False)
MODEL = _Model(path_type=Path, readable=False)
"""A source such as hf:ID stays a string."""
OUTPUT = _Output(path_type=Path, readable=False)
FILE_OR_FOLDER = _Output(path_type=Path, readable=False)
"""The command calls `require_file` once it knows that it writes one."""
_FOLDER_REFUSAL = "onnxq.folder_refusal"

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
config_option = click.option(
    "--config",
    type=PATH,
    metavar="FILE",
    is_eager=True,
    expose_value=False,
    callback=apply_config,
    help="Take defaults from this file instead of ./onnxq.toml.",
)


def names_folder() -> bool:
    """Tell whether the output was typed with a slash at its end."""
    return _FOLDER_REFUSAL in click.get_current_context().meta


def require_file() -> None:
    if refusal := click.get_current_context().meta.get(_FOLDER_REFUSAL):
        raise refusal


def flags_of(config: type[Config], first: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command a flag for each option. One that is not typed is None, or its default."""

    def decorate(command: Command) -> Command:
        options = config.options()
        for key in reversed([*dict.fromkeys([*first, *options])]):
            command = _flag(key, options[key], config.model_fields[key].default)(command)
        return command

    return decorate


def _flag(key: str, option: Option, default: Any) -> Callable[[Command], Command]:
    flag, text = flag_of(key), option.help
    if isinstance(option, Switch):
        both = f"{flag}/{flag_of(f'no_{key}')}" if default else flag
        return click.option(both, key, is_flag=True, default=default, help=text)
    kind: Any = str
    if isinstance(option, Choice):
        kind, text = _Word(option.words), text.format(", ".join(option.words))
    elif isinstance(option, File) and option.or_else is not str:
        kind = OUTPUT if option.role == "written" else PATH
    text += f"  [default: {default}]" if default else ""
    return click.option(
        *filter(None, (option.short, flag, key)),
        type=kind,
        multiple=option.is_many,
        metavar=option.metavar,
        help=text,
    )
