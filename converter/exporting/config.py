"""The options of `export`."""

from typing import Annotated, Any, Literal

from onnxq.config.base import ForceConfig
from onnxq.config.options import Choice, File, Switch, Text
from onnxq.data.config import FIT, Fit
from onnxq.exporting.flags import parse_numbers, parse_size
from onnxq.runtime.config import LibraryConfig


def _numbers(text: str) -> Text:
    return Text(text, "R,G,B", parse=parse_numbers, is_list=True)


class ExportConfig(LibraryConfig, ForceConfig):
    mean: Annotated[str | None, _numbers("Subtract this; for pixels of 0-1 or of 0-255.")] = None
    std: Annotated[str | None, _numbers("Then divide by this; on the same scale as --mean.")] = None
    size: Annotated[
        str | None,
        Text("The size of the input images.", "PX|H,W|C,H,W", parse=parse_size, is_list=True),
    ] = None
    layout: Annotated[
        Literal["nchw", "nhwc"],
        Choice("The order of the uint8 input's axes: {}.", words=("nchw", "nhwc")),
    ] = "nchw"
    fit: Annotated[Fit | None, FIT] = None
    bgr: Annotated[
        bool, Switch("The network takes BGR, and so do --mean and --std. The input stays RGB.")
    ] = False
    checkpoint: Annotated[
        Any, File("Weights to use instead of the pretrained ones: a state dict or .safetensors.")
    ] = None
    cache: Annotated[
        bool, Switch("Write a folder that generates text with a key/value cache. For hf: only.")
    ] = False
