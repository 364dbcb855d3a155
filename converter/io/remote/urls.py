"""Telling URLs from paths, taking them apart, and printing them without their secrets."""

import os
import posixpath
import re
from pathlib import Path
from urllib.parse import quote, unquote

from onnxq.passes.core.errors import OnnxqError

Name = str | os.PathLike[str]

# One letter before a colon is a Windows drive. fsspec's chains count, so that they are refused.
_SCHEME = r"[a-z][a-z0-9+.:-]{1,60}://"
_START = re.compile(_SCHEME, re.IGNORECASE)
_IN_TEXT = re.compile(rf"{_SCHEME}\S*[^\s'\".,:;)>\]]", re.IGNORECASE)
# urlsplit misses a password with a slash, as AWS secrets have. Digits after a colon are a port.
_LOGIN = re.compile(r"(?<=://)([^/?#]*@|[^/:\[]*:(?!\d*([/?#]|$))[^@]*@)")
_COLLAPSED = re.compile(r"(https?|s3|oss|hf):[/\\][^/]")
_SECRET_VARIABLE = re.compile(r"(AWS|HF|OSS|FSSPEC)_\w*(SECRET|TOKEN|KEY|KEY_ID)")
_SHORTEST_SECRET = 8


class Url(str):
    """A URL as it was given, with any secrets in it. Print it through `shown`."""

    @property
    def scheme(self) -> str:
        return self.partition("://")[0].lower()

    @property
    def is_web(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def name(self) -> str:
        """The last part of the path, as `Path.name` is."""
        path = shown(self).partition("://")[2].rstrip("/")
        return (unquote(path) if self.is_web else path).rpartition("/")[2]

    def joined(self, relative: str) -> "Url":
        """Return the file at a path relative to this folder. It keeps the login, not the query."""
        root, _, path = _without_query(self).partition("://")[2].partition("/")
        path = posixpath.join("/", path, quote(relative, safe="/*") if self.is_web else relative)
        end = "/" if relative.endswith("/") else ""
        return Url(f"{self.scheme}://{root}{posixpath.normpath(path).rstrip('/')}{end}")


Location = Path | Url


def is_url(name: object) -> bool:
    return isinstance(name, str) and _START.match(name) is not None


def located(name: Name) -> Location:
    """Return a `Url` or a `Path`, whichever `name` is."""
    if is_url(name):
        return Url(name)
    if lost := _COLLAPSED.match(text := os.fspath(name)):
        raise OnnxqError(
            f"{shown(text.replace(':/', '://', 1))} was given with one slash after {lost[1]}:. "
            "Write two, and in Python pass a URL as a str, since a Path drops the second."
        )
    return Path(name)


def shown(name: Name) -> str:
    """Return a path as it is, and a URL without its login and its query."""
    return _without_query(Url(_LOGIN.sub("", str(name)))) if is_url(name) else os.fspath(name)


def scrubbed(text: str) -> str:
    """Return `text` with each URL as `shown` gives it, and without the stores' keys."""
    for variable, value in os.environ.items():
        if _SECRET_VARIABLE.fullmatch(variable) and len(value.strip()) >= _SHORTEST_SECRET:
            text = text.replace(value.strip(), "***")
    return _IN_TEXT.sub(lambda url: shown(url[0]), text)


def file_name(name: Name) -> str:
    return located(name).name


def beside(base_file: Name, name: Name) -> Location:
    """Return `name` as seen from the folder of `base_file`. URLs and absolute paths stay."""
    base, target = located(base_file), located(name)
    if isinstance(target, Url) or target.is_absolute():
        return target
    if isinstance(base, Path):
        return base.parent / target
    return base.joined("../" + os.fspath(name).replace("\\", "/"))


def named_in(file: Name, name: str) -> Location:
    """Like `beside`, for a name that `file` holds, where no shell has expanded a tilde."""
    # Path.expanduser raises for a name such as ~draft.csv, which is no user's home.
    return beside(file, os.path.expanduser(name))  # noqa: PTH111


def _without_query(url: Url) -> str:
    # In an object's key, a question mark that sets nothing is a letter or a pattern.
    return re.sub(r"[?#].*" if url.is_web else r"\?.*=.*", "", url, flags=re.DOTALL)
