"""Telling the current call's ledger what is read. Whatever opens a user's file says so here."""

import os
from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol

HUB_SCHEME = "hub"

_Name = str | os.PathLike[str]


class Listener(Protocol):
    def read(self, name: _Name) -> None: ...
    def depend_on(self, name: _Name) -> None: ...
    def ignore(self, file: Path) -> None: ...
    def add_listing(self, files: Sequence[Any]) -> None: ...


listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def note_read(*names: _Name) -> None:
    """Call it before opening a file, or listing a folder."""
    if ledger := listener.get():
        for name in names:
            ledger.read(name)


def note_absent(name: _Name) -> None:
    """The result would be another, were this file there."""
    if ledger := listener.get():
        ledger.depend_on(name)


def note_download(url: str, copy: Path) -> None:
    if ledger := listener.get():
        ledger.read(url)
        ledger.ignore(copy)


def note_listed(files: Sequence[_Name]) -> None:
    """These belong to an input, whether or not this call gets to open them."""
    if ledger := listener.get():
        ledger.add_listing(files)


def note_hub_file(repository: str, file: str) -> None:
    """The result depends on the commit of this repository, which `file` is fetched from."""
    if ledger := listener.get():
        ledger.depend_on(f"{HUB_SCHEME}://{repository}/{file}")
