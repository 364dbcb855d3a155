"""What every config can do, given only its fields."""

import os
from collections.abc import Iterator
from functools import cache
from inspect import get_annotations
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from onnxq.config.options import File, Option, Role, flag_of
from onnxq.io.remote.urls import Location, located, scrubbed

Flags = dict[str, list[str]]
"""The values after each flag. A flag with none is a switch."""


class Config(BaseModel):
    """A field's annotation holds its `Option`, with the help text and the check."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        """Check the keywords, or raise `OnnxqError`. None asks for the default."""
        return cls(**{key: value for key, value in keywords.items() if value is not None})

    @classmethod
    @cache
    def options(cls) -> dict[str, Option]:
        """Return the options by key, in the order of the classes that declare them."""
        keys = (key for group in cls.__mro__ for key in get_annotations(group))
        fields = ((key, cls.model_fields[key]) for key in keys if key in cls.model_fields)
        return {key: x for key, field in fields for x in field.metadata if isinstance(x, Option)}

    @classmethod
    def file_keys(cls, *roles: Role) -> list[str]:
        return [k for k, x in cls.options().items() if isinstance(x, File) and x.role in roles]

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
        values = (one for key in self.file_keys(*roles) for one in self._each(key))
        return [located(value) for value in values if isinstance(value, str | os.PathLike)]

    def flags(self, *keys: str) -> Flags | None:
        """Return these options as typed, or None if one holds something that cannot be."""
        flags: Flags = {}
        for key, value in ((key, x) for key, x in self.changed().items() if key in keys):
            if isinstance(value, bool):
                flags[flag_of(key if value else f"no_{key}")] = []
            elif all(isinstance(one, str | os.PathLike | int | float) for one in self._each(key)):
                flags[flag_of(key)] = [scrubbed(str(one)) for one in self._each(key)]
            else:
                return None
        return flags

    def _each(self, key: str) -> Iterator[Any]:
        option, value = self.options().get(key), getattr(self, key)
        yield from value if option and option.is_many else [value]
