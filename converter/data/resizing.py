"""How images are brought to a model's input, and the metadata that says so."""

from typing import Annotated, Literal, Self

from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from onnxq.data.config import FIT, Fit, ReadingConfig, Resize, parse_resize
from onnxq.data.inputs import FIT_KEY, RESIZE_KEY, RESIZING_KEY, InputSpec
from onnxq.data.placement import FreeSize, Placement, Rounding, Size, place
from onnxq.passes.core.errors import OnnxqError
from onnxq.passes.core.graph import Array

MODE_BY_CHANNELS = {1: "L", 3: "RGB", 4: "RGBA"}
_ENTRY = "The model's metadata entry"
_MAX_FRAME = 2**15
_DOWN: tuple[Rounding, Rounding] = ("down", "down")

Interpolation = Literal["bicubic", "bilinear", "nearest", "lanczos", "box", "hamming"]
_Side = Annotated[int, Field(ge=1, le=_MAX_FRAME)]
_Level = Annotated[int, Field(ge=0, le=255)]


class Resizing(BaseModel):
    """Everything that happens to an image between its file and a uint8 input."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    fit: Fit | None = None
    """None if nothing tells, and images are then cropped."""
    resize: Resize = None
    frame: tuple[_Side, _Side] | None = None
    """The width and height that `fit` aims at, if the input is then cropped or padded from that."""
    rotate: bool = False
    """Whether an image is turned clockwise, if that aligns its longer side with the input's."""
    rounding: tuple[Rounding, Rounding] = _DOWN
    """Of the scaled image's size, and of its offset on the input."""
    interpolation: Interpolation = "bicubic"
    antialias: bool = True
    padding: Annotated[tuple[_Level, ...], Field(min_length=1)] = (114,)
    """One value, or one for each channel. The default is the grey that YOLO is trained with."""

    @classmethod
    def of(cls, spec: InputSpec, config: ReadingConfig) -> Self:
        """Read the model's metadata. A flag wins over it."""
        try:
            stored = cls.model_validate_json(spec.resizing or "{}")
        except ValidationError as error:
            raise OnnxqError(
                f"{_ENTRY} {RESIZING_KEY} is damaged or from a newer onnxq. "
                "Upgrade onnxq, or export the model again."
            ) from error
        fit = FIT.check(spec.fit or "crop", f"{_ENTRY} {FIT_KEY}")
        resizing = stored.but(fit=fit).with_fit(config.fit)
        if config.resize is not None:
            return resizing.with_resize(parse_resize(config.resize))
        is_own_fit = resizing.fit == fit
        return resizing.but(
            resize=parse_resize(spec.resize, f"{_ENTRY} {RESIZE_KEY}") if is_own_fit else None
        )

    def entries(self) -> dict[str, str]:
        """Return the metadata that `of` reads."""
        rest = self.model_dump_json(exclude={"fit", "resize"}, exclude_defaults=True)
        entries = {RESIZE_KEY: self.resize, FIT_KEY: self.fit, RESIZING_KEY: rest != "{}" and rest}
        return {key: str(value) for key, value in entries.items() if value}

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def with_resize(self, resize: Resize) -> Self:
        return self.but(resize=resize, frame=None, rounding=_DOWN)

    def with_fit(self, fit: Fit | None) -> Self:
        """Sizes and rotation hold only for their own fit."""
        return (
            self if fit in (None, self.fit) else self.with_resize(None).but(fit=fit, rotate=False)
        )

    def place(self, image: Size, wanted: FreeSize, path: str) -> Placement:
        return place(
            image,
            wanted,
            self.fit or "crop",
            self.resize,
            path,
            frame=self.frame,
            rotate=self.rotate,
            rounding=self.rounding,
        )

    def pixels(self, image: Image.Image, placement: Placement) -> Array:
        """Return the input as [height, width, channels]."""
        resampling = Image.Resampling[self.interpolation.upper()]
        return placement.pixels(image, resampling, self.padding, self.antialias)
