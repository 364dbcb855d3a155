"""The stores that onnxq knows, the fsspec driver of each, and their failures as messages."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any
from urllib.parse import quote

from onnxq.io.remote.urls import Url, scrubbed, shown
from onnxq.passes.core.errors import OnnxqError, did_you_mean

SILENCE_SECONDS = 30


@dataclass(frozen=True)
class Store:
    package: str
    settings: str
    """Where it takes its credentials and its address from."""
    is_writable: bool = True
    takes_default_output: bool = False


_WEB = Store("aiohttp", "the URL's login or signature, and ~/.netrc", is_writable=False)
_STORES = {
    "https": _WEB,
    "http": _WEB,
    "s3": Store(
        "s3fs",
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE, and AWS_ENDPOINT_URL; "
        "a public bucket needs FSSPEC_S3_ANON=true",
        takes_default_output=True,
    ),
    "oss": Store(
        "ossfs",
        "OSS_ACCESS_KEY_ID, OSS_ACCESS_KEY_SECRET and OSS_ENDPOINT",
        takes_default_output=True,
    ),
    "hf": Store("huggingface_hub", "HF_TOKEN or the login of `hf auth login`"),
}
# The names that Alibaba's own tools read, and ossfs does not.
_OSS_VARIABLES = {
    "key": "OSS_ACCESS_KEY_ID",
    "secret": "OSS_ACCESS_KEY_SECRET",
    "token": "OSS_SESSION_TOKEN",
}
_NOT_FOUND, _DENIED = (404, 410), (401, 403)
# By class name, since importing aiohttp's classes takes time.
_PLAIN_REASONS = {
    "ClientPayloadError": "the transfer was cut short",
    "TooManyRedirects": "the server redirects without end",
    "InvalidUrlClientError": "it is not a valid URL",
}


class MissingError(OnnxqError):
    """The store answered, and has no such file."""


def store_of(url: Url) -> Store:
    """Return the store, or refuse the URL. fsspec has many more, and some of them run code."""
    if url.scheme not in _STORES:
        raise OnnxqError(
            f"{shown(url)} is of a kind that onnxq does not open."
            f"{did_you_mean(url.scheme, _STORES)} Name a local path, or a URL that starts with "
            f"{', '.join(f'{scheme}://' for scheme in _STORES)}."
        )
    store = _STORES[url.scheme]
    if not url.is_web and shown(url) != url:
        raise OnnxqError(
            f"{shown(url)} was given with a login or a query, which {url.scheme}:// does not "
            f"take. Leave it out, and set {store.settings}."
        )
    if not shown(url).partition("://")[2].partition("/")[0]:
        raise OnnxqError(f"{shown(url)} names no host or bucket. Write it after the two slashes.")
    return store


@contextmanager
def connected(url: Url, action: str, *, is_fresh: bool = True) -> Iterator[tuple[Any, str]]:
    """Yield the file system and its name for `url`. `action` follows "Cannot" in an error."""
    store = store_of(url)
    try:
        system = _file_system(url)
        if is_fresh:
            system.invalidate_cache()
        yield system, _address(url)
    except (OnnxqError, MemoryError):
        raise
    except Exception as error:  # The drivers' exceptions share no other base.
        # The cause stays out of tracebacks, since it may quote the whole URL.
        raise _explained(error, f"Cannot {action} {shown(url)}", store) from None


def _file_system(url: Url) -> Any:
    import fsspec

    driver = fsspec.get_filesystem_class(url.scheme)
    if url.scheme == "oss":
        driver = import_module("onnxq.io.remote.oss").Oss
    protocol = "http" if url.is_web else url.scheme
    users, options = fsspec.config.conf.get(protocol, {}), _options(url)
    for key in options.keys() & users.keys():
        options[key] = options[key] | users[key] if isinstance(options[key], dict) else users[key]
    return driver(**options)


def _options(url: Url) -> dict[str, Any]:
    if url.is_web:
        from aiohttp import ClientTimeout

        # The default limits the whole transfer to five minutes, and a silence to nothing less.
        timeout = ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
        # A signature holds only for the URL exactly as it was written.
        client = {"timeout": timeout, "trust_env": True, "requote_redirect_url": False}
        return {"encoded": True, "client_kwargs": client}
    if url.scheme == "s3" and "AWS_RETRY_MODE" not in os.environ:
        # Three attempts for each of s3fs's own, in place of five.
        return {"config_kwargs": {"retries": {"mode": "standard"}}}
    if url.scheme == "oss":
        return {key: os.environ[name] for key, name in _OSS_VARIABLES.items() if name in os.environ}
    return {}


def _address(url: Url) -> str:
    rest = url.partition("://")[2]
    if not url.is_web:
        return rest
    return f"{url.scheme}://" + quote(rest.partition("#")[0], safe="%/:?=&@[]!$'()*+,;")


def _explained(error: BaseException, failure: str, store: Store) -> OnnxqError:
    if isinstance(error, ImportError):
        return OnnxqError(
            f"{failure}: its driver is not installed. Run `pip install {store.package}`."
        )
    # The HTTP driver reports every failure to describe a file as a missing file.
    if store is _WEB and isinstance(error, FileNotFoundError):
        error = error.__cause__ or error
    # The answer to a HEAD has no body, and ossfs then knows a refusal only by its cause.
    status = getattr(error, "status", None) or getattr(error.__cause__, "status", None)
    kind = type(error).__name__
    if isinstance(error, FileNotFoundError) or status in _NOT_FOUND:
        return MissingError(
            f"{failure}: it was not found. Check the URL and, if it is private, {store.settings}."
        )
    if status and (store is _WEB or (type(error) is OSError and status in _DENIED)):
        reason = f"the server answered {status}"
    elif isinstance(error, TimeoutError):
        reason = "the server stopped answering"
    elif kind in _PLAIN_REASONS:
        reason = _PLAIN_REASONS[kind]
    else:
        reason = scrubbed(" ".join(str(error).split())).rstrip(".") or kind
    if isinstance(error, PermissionError) or status in _DENIED or "credentials" in reason:
        return OnnxqError(f"{failure}: access was denied ({reason}). Check {store.settings}.")
    settings = "" if store is _WEB else f" The store's settings are {store.settings}."
    return OnnxqError(f"{failure}: {reason}. Check the URL and the network, and retry.{settings}")
