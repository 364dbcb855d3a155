"""Options that several commands share."""

import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from onnxq.cli.config_file import apply_config
from onnxq.io.remote.urls import Url, located, shown

Command = TypeVar("Command", bound=Callable[..., Any])


class _PathOrUrl(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        place = located(value)
        return place if isinstance(place, Url) else super().convert(value, param, ctx)


class _OutputFile(_PathOrUrl):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        # Path drops the slash, and a file would get the folder's name.
        if str(value).endswith(("/", os.sep)):
            self.fail(f"{shown(value)} is a folder. Name a file in it.", param, ctx)
        return super().convert(value, param, ctx)


class Word(click.types.StringParamType):
    """A choice that the library checks, so that Python and the command give the same message."""

    def __init__(self, words: Iterable[str]) -> None:
        self._words = words

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(word) for word in self._words if word.startswith(incomplete.lower())]


def choice(flag: str, words: Collection[str], text: str) -> Callable[[Command], Command]:
    """`text` has a {} where the words go."""
    return click.option(flag, type=Word(words), metavar="NAME", help=text.format(", ".join(words)))


def names(flag: str, metavar: str, text: str) -> Callable[[Command], Command]:
    return click.option(flag, multiple=True, metavar=metavar, help=text)


PATH = _PathOrUrl(path_type=Path, readable=False)
OUTPUT = _OutputFile(path_type=Path, readable=False)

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
resize_option = click.option(
    "--resize",
    metavar="PX|none",
    help="Resize the shorter side of images to this before the centre crop.",
)
shape_option = click.option(
    "--shape",
    multiple=True,
    metavar="NAME=1,3,224,224",
    help="Pin the shape of a dynamic input. Repeat it for several inputs.",
)
custom_ops_option = click.option(
    "--custom-ops",
    multiple=True,
    type=PATH,
    metavar="LIBRARY",
    help="A shared library with the model's custom operators.",
)
provider_option = click.option(
    "--provider",
    metavar="NAME",
    help="The ONNX Runtime provider that runs the models, such as CUDA.  [default: CPU]",
)
data_option = click.option(
    "--data",
    type=PATH,
    metavar="PATH",
    help="A file,label table, a folder of images, a pickle, an .npz or an .npy.",
)
keep_fp16_option = click.option(
    "--keep-fp16", type=int, metavar="N", help="Keep the N worst layers in fp16."
)
pass_option = click.option(
    "--pass",
    "passes",
    multiple=True,
    type=PATH,
    metavar="FILE.py",
    help="Run your own onnx-graphsurgeon pass on the float graph first.",
)
inputs_option = names("--inputs", "TENSORS", "Cut the model: start at these tensors.")
outputs_option = names("--outputs", "TENSORS", "Cut the model: end at these tensors.")
