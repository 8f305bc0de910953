"""Downloads that share their connections, wait out an outage, and continue where they stopped."""

import logging
import shutil
import time
import zipfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from http import HTTPStatus
from pathlib import Path
from threading import Event
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx2
import tenacity
from filelock import FileLock
from huggingface_hub import constants as hub
from huggingface_hub import hf_hub_download

from lit_hallu.data.pictures import Picture, check
from lit_hallu.errors import UserError, writing
from lit_hallu.files import digest, file_digest, write_bytes
from lit_hallu.progress import progress

log = logging.getLogger(__name__)

T = TypeVar("T")

HUB = "the Hugging Face hub"
_CONNECTIONS = 16
_OUTAGE_SECONDS = 15 * 60
_UNREACHED_SECONDS = 5  # a host that has never answered is more likely mistyped, or this machine has no network
_NO_CONNECTION = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_BROKEN = (httpx2.NetworkError, httpx2.TimeoutException, httpx2.RemoteProtocolError)  # and SSL's errors
_BUSY = (408, 429, 500, 502, 503, 504)
_OUTAGE_ADVICE = (
    " The same command continues from here. If this machine has no network, first run `lit-hallu download`, "
    "with the same settings, on one that has."
)
_answered: set[str] = set()  # the hosts that this process has reached


@cache
def _client() -> httpx2.Client:
    """The HTTP client of all downloads. It asks for no compression, so that a range counts the bytes on disk."""
    return httpx2.Client(
        follow_redirects=True,
        timeout=httpx2.Timeout(60, connect=15),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=2 * _CONNECTIONS, keepalive_expiry=120),
        headers={"Accept-Encoding": "identity"},
    )


def _retry_seconds(error: BaseException | None, host: str) -> float:
    """For how many seconds to try again after this error. The hub's client wraps the errors of its connections."""
    if isinstance(error, _NO_CONNECTION):
        return _OUTAGE_SECONDS if host in _answered else _UNREACHED_SECONDS
    if isinstance(error, _BROKEN) or getattr(getattr(error, "response", None), "status_code", None) in _BUSY:
        _answered.add(host)
        return _OUTAGE_SECONDS
    return _retry_seconds(error.__cause__, host) if error else 0


def patiently(name: str, fetch: Callable[[], T], host: str, cancelled: Event | None = None) -> T:
    """Calls `fetch`, which downloads `name` from `host`, until it succeeds or an outage has lasted too long."""
    cancelled = cancelled or Event()
    failures: list[float] = []

    def gives_up(state: Any) -> bool:
        failures.append(time.monotonic())
        error, waited = state.outcome.exception(), max(state.idle_for, failures[-1] - failures[0])
        if cancelled.is_set() or waited >= _retry_seconds(error, host):
            return True
        if state.attempt_number == 6:
            log.warning("%s: %s. Trying again for up to %d minutes.", name, error, _OUTAGE_SECONDS // 60)
        return False

    sleep: Any = cancelled.wait
    retrying = tenacity.Retrying(sleep, gives_up, tenacity.wait_exponential(0.25, max=30), reraise=True)
    try:
        result = retrying(fetch)
    except UserError:
        raise
    except Exception as error:  # the hub's client passes on the errors of several libraries
        if host == HUB and getattr(error, "errno", None):
            with writing(f"{name} to {hub.HF_HUB_CACHE}"):
                raise
        cause = str(error).partition("\nFor more information")[0].rstrip(".") or type(error).__name__
        advice = _OUTAGE_ADVICE if _retry_seconds(error, host) else ""
        raise UserError(f"Cannot download {name}: {cause}.{advice}") from None
    _answered.add(host)
    return result


def _fetch_rest(url: str, part: Path) -> bool:
    """Appends to `part`, and returns whether it is whole. A connection that breaks after new bytes is no failure."""
    offset = part.stat().st_size if part.exists() else 0
    try:
        with _client().stream("GET", url, headers={"Range": f"bytes={offset}-"} if offset else {}) as response:
            if offset and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                part.unlink()
                return False
            response.raise_for_status()
            # A server that ignores the range sends the whole file, with status 200.
            mode = "ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb"
            with writing(part), part.open(mode) as file:
                file.writelines(response.iter_bytes())
    except _BROKEN:
        if part.exists() and part.stat().st_size > offset:
            return False
        raise
    return True


def download(url: str, path: Path, sha256: str | None = None, cancelled: Event | None = None) -> Path:
    """Downloads `url` to `path`, unless that exists. Setting `cancelled` ends the wait in an outage."""
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(f"{path.name}.part")
    with FileLock(path.parent / ".locks" / f"{path.name}.lock"):
        if path.exists():
            return path
        while not patiently(url, partial(_fetch_rest, url, part), urlsplit(url).netloc, cancelled):
            pass
        if sha256 and file_digest(part) != sha256:
            part.unlink()
            raise UserError(f"{url} does not have the expected checksum.")
        return part.replace(path)


def extract(archive: Path, member: str, path: Path) -> None:
    """Copies one member of a zip file to `path`, so that no name inside the archive becomes a path."""
    try:
        with zipfile.ZipFile(archive) as zipped:
            write_bytes(path, zipped.read(member))
    except KeyError:
        raise UserError(f"{archive} does not hold {member}.") from None
    except zipfile.BadZipFile as error:
        archive.unlink()
        raise UserError(f"{archive} was damaged ({error}). The same command downloads it again.") from None


def unpacked(place: str, cache: Path) -> Path:
    """`place` as a folder. A zip file is unpacked into the cache; zipfile keeps its names inside the target."""
    path = locate(place, cache)
    if path.is_dir():
        return path
    if not zipfile.is_zipfile(path):
        raise UserError(f"{place} is neither a folder nor a zip file.")
    folder = cache / "unpacked" / digest(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns)[:16]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            shutil.rmtree(scratch := folder.with_suffix(".part"), ignore_errors=True)  # left by a kill
            with zipfile.ZipFile(path) as archive, writing(folder):
                needed = sum(entry.file_size for entry in archive.infolist()) / 1e9
                if needed > (free := shutil.disk_usage(folder.parent).free / 1e9):
                    raise UserError(f"{place} unpacks to {needed:.1f} GB, and {cache} has {free:.1f} GB free.")
                scratch.mkdir()
                archive.extractall(scratch)
            scratch.rename(folder)
    return folder


def locate(place: str | Path, cache: Path) -> Path:
    """The local file for a path, an http(s) URL or hf://datasets/OWNER/NAME/FILE, downloaded if need be."""
    place = str(place)
    if place.startswith(("http://", "https://")):
        return download(place, cache / "downloads" / digest(place)[:16] / place.rsplit("/", 1)[1])
    if not place.startswith("hf://datasets/"):
        return Path(place).expanduser()

    def fetch() -> str:
        owner, name, file = place.removeprefix("hf://datasets/").split("/", 2)
        return hf_hub_download(f"{owner}/{name}", file, repo_type="dataset")

    return Path(patiently(place, fetch, HUB))


def obtain(pictures: Iterable[Picture]) -> None:
    """Downloads the missing pictures that have a `url`, and checks them all."""
    pictures = list(pictures)
    absent = {picture.path: picture.url for picture in pictures if picture.url and not picture.path.exists()}
    if absent:
        cancelled = Event()
        _client()  # or each thread would make one
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            try:
                done = pool.map(partial(download, cancelled=cancelled), absent.values(), absent)
                list(progress("Downloading images", done, len(absent), "image"))
            finally:  # after a failure or Ctrl-C, the other threads must not wait out their own outage
                cancelled.set()
                pool.shutdown(cancel_futures=True)
    check(pictures)
