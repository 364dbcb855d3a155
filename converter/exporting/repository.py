"""The files of an `hf:` source: a repository on the Hub, or a local folder. It needs no torch."""

from pathlib import Path

from onnxq.exporting.framework import explained_as
from onnxq.generation.layout import CONFIG_FILE
from onnxq.io.manifest import files_in
from onnxq.io.reads import note_hub_file, note_read
from onnxq.io.remote.stores import is_there
from onnxq.passes.core.errors import OnnxqError, import_extra

_FIX = (
    "Check the id, which is OWNER/NAME as on the model's page, and the connection to "
    "huggingface.co. For a private or gated model, run `hf auth login`. For a local folder, write "
    "hf:./FOLDER."
)


def local_folder(name: str) -> Path | None:
    """Return None for a hub id. A folder of the same name wins over the Hub."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if name.startswith((".", "/", "~")):
        raise OnnxqError(
            f"{folder} is not a folder. hf: takes a hub id, or a saved model's folder."
        )
    return None


class Repository:
    """Downloads a file when it is asked for."""

    def __init__(self, name: str) -> None:
        self.name, self.folder = name, local_folder(name)
        self.listing: list[str] = []
        """The files of a repository on the Hub."""
        if self.folder:
            note_read(self.folder)
        else:
            self._hub = import_extra("huggingface_hub", "text")
            note_hub_file(name, CONFIG_FILE)
            with explained_as(f"Cannot find hf:{name} on the Hub", _FIX):
                self.listing = self._listed()

    def __contains__(self, file: object) -> bool:
        return is_there(self.folder / str(file)) if self.folder else file in self.listing

    def fetch(self, file: str) -> Path:
        if self.folder:
            return self.folder / file
        with explained_as(f"Cannot download {file} of hf:{self.name}", _FIX):
            return Path(self._hub.hf_hub_download(self.name, file))

    def find(self, file: str) -> Path | None:
        return self.fetch(file) if file in self else None

    def _listed(self) -> list[str]:
        try:
            return [*self._hub.list_repo_files(self.name)]
        except Exception:  # Offline, the files of an earlier run serve.
            config = self._hub.try_to_load_from_cache(self.name, CONFIG_FILE)
            if not isinstance(config, str):
                raise
            return [*files_in(Path(config).parent)]
