"""Finding what training wrote: on this machine, or on the Hugging Face hub."""

import re
from pathlib import Path

from huggingface_hub import hf_hub_download, parse_hf_uri
from huggingface_hub.errors import EntryNotFoundError

from lit_hallu.artifacts.edit_file import EditFile
from lit_hallu.artifacts.head_file import HeadFile, read_header
from lit_hallu.errors import UserError

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@.+)?")
_SUFFIX = ".safetensors"


def _download(uri: str) -> Path:
    place = parse_hf_uri(uri)

    def fetch(name: str) -> Path:
        return Path(hf_hub_download(place.id, name.lstrip("/"), repo_type=place.type, revision=place.revision))

    if place.path_in_repo.endswith(_SUFFIX):
        return fetch(place.path_in_repo)
    try:
        return fetch(f"{place.path_in_repo}/{HeadFile.NAME}")
    except EntryNotFoundError:
        return fetch(f"{place.path_in_repo}/{EditFile.NAME}")


def _locate(place: str | Path) -> Path:
    path = Path(place).expanduser()
    if path.exists() or isinstance(place, Path):
        return path
    # A mistyped path is not sent to the hub: `checkpoints/run` is local if there is a folder `checkpoints`.
    hub_id = _HUB_ID.fullmatch(place) and not place.endswith(_SUFFIX) and not path.parent.is_dir()
    if not (hub_id or place.startswith("hf://")):
        return path
    try:
        return _download(f"hf://{place}" if hub_id else place)
    except Exception as error:  # the hub client passes on its HTTP library's errors too
        raise UserError(f"Cannot read the head {place}: it is no file or folder, and the hub says: {error}") from None


def open_trained(place: str | Path | HeadFile, cache: str | Path | None = None) -> HeadFile:
    """Opens the head or the edit that training wrote.

    Args:
        place: A file, a run folder, a hub id (`user/repo`) or an `hf://` path.
        cache: The cache that it was trained with, which has the private record of a file outside its run folder.
    """
    if isinstance(place, HeadFile):
        return place
    path = _locate(place)
    if path.is_dir():
        path = path / (EditFile.NAME if (path / EditFile.NAME).exists() else HeadFile.NAME)
    return (EditFile if read_header(path)[1].get("kind") == "edit" else HeadFile).open(path, cache)
