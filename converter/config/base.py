"""What every config can do, given only its fields."""

import os
from collections.abc import Mapping
from functools import cache
from inspect import get_annotations
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict

from onnxq.config.options import File, Option, Role, Switch, flag_of, is_unset
from onnxq.io.remote.urls import Location, located, scrubbed

Flags = dict[str, list[str]]
"""The values after each flag. A flag with none is a switch."""


class Config(BaseModel):
    """A field's annotation holds its `Option`, with the help text and the check."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        """Check the keywords, or raise `OnnxqError`. None asks for the default, or turns off."""
        options = cls.options()
        keywords |= {
            k: False
            for k, x in keywords.items()
            if x is None and isinstance(options.get(k), Switch)
        }
        return cls(**{k: x for k, x in keywords.items() if not is_unset(x, options.get(k))})

    @classmethod
    def of_call(cls, arguments: Mapping[str, Any]) -> Self:
        """Take the options among the arguments of a public function, as `locals()` has them."""
        return cls.of(**{key: x for key, x in arguments.items() if key in cls.model_fields})

    @classmethod
    @cache
    def options(cls) -> dict[str, Option]:
        """Return the options by key, in the order of the classes that declare them."""
        keys = (key for group in cls.__mro__ for key in get_annotations(group))
        fields = ((key, cls.model_fields[key]) for key in keys if key in cls.model_fields)
        return {key: x for key, field in fields for x in field.metadata if isinstance(x, Option)}

    @classmethod
    def file_options(cls, *roles: Role) -> dict[str, File]:
        return {k: x for k, x in cls.options().items() if isinstance(x, File) and x.role in roles}

    def given(self) -> dict[str, Any]:
        """Return the values that were set, to their default or not."""
        return {key: value for key, value in self if key in self.model_fields_set}

    def changed(self) -> dict[str, Any]:
        """Return the values that are not their default."""
        defaults = {key: field.default for key, field in type(self).model_fields.items()}
        return {
            key: value
            for key, value in self
            if (value is not None if defaults[key] is None else value != defaults[key])
        }

    def but(self, **changes: Any) -> Self:
        return self.of(**self.given() | changes)

    def files(self, *roles: Role) -> list[Location]:
        options = self.file_options(*roles).items()
        return [located(path) for key, x in options for path in x.paths(getattr(self, key))]

    def flags(self, *keys: str) -> Flags | None:
        """Return these options as typed, or None if one holds something that cannot be."""
        flags: Flags = {}
        for key, value in ((key, x) for key, x in self.changed().items() if key in keys):
            values = value if isinstance(value, tuple) else [value]
            if isinstance(value, bool):
                flags[flag_of(key if value else f"no_{key}")] = []
            elif all(isinstance(one, str | os.PathLike | int | float) for one in values):
                flags[flag_of(key)] = [
                    scrubbed(str(one)) + self.options()[key].unit for one in values
                ]
            else:
                return None
        return flags


class ForceConfig(Config):
    force: Annotated[
        bool,
        Switch("Save a broken model, and replace checkpoints or any folder. Never an input."),
    ] = False
