"""Options that several commands share."""

from pathlib import Path

import click

from onnxq.commands.config import apply_config

PATH = click.Path(path_type=Path, readable=False)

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
