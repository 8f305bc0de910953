import hashlib
import http.server
import shutil
import socket
import ssl
import threading
import zipfile

import pytest

from lit_hallu.data import download as downloads
from lit_hallu.data.download import download, obtain
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.fit import fit
from tests import tiny_data
from tests.full_disk import file_limit


@pytest.fixture
def site(serve, tmp_path):
    """Serves a folder with ranges. It is `busy` for some requests, and then breaks off `drops` replies halfway."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        folder, ranges, busy, drops = tmp_path / "site", True, 0, 0

        def do_GET(self):
            path = self.folder / self.path.lstrip("/")
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            self.requests.append((self.path, start))
            self.connections.add(self.client_address)
            if len(self.requests) <= self.busy:
                return self.send_error(503)
            if not path.exists():
                return self.send_error(404)
            start *= self.ranges
            body = path.read_bytes()[start:]
            if not body:
                return self.send_error(416)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            Handler.drops -= 1
            self.close_connection = Handler.drops >= 0
            self.wfile.write(body[: len(body) // 2] if self.close_connection else body)

    Handler.folder.mkdir()
    Handler.requests, Handler.connections, Handler.url = [], set(), serve(Handler)
    yield Handler
    downloads._client().close()
    downloads._client.cache_clear()
    downloads._answered.clear()


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that downloads would have waited."""
    seconds = []

    class Hurried(threading.Event):
        wait = staticmethod(seconds.append)

    monkeypatch.setattr(downloads, "Event", Hurried)
    return seconds


def fail_sockets(monkeypatch, method, times, error):
    """The next calls of this method of the client's sockets fail."""
    real, left = getattr(socket.socket, method), iter(range(times))

    def failing(*arguments, **options):
        if next(left, None) is not None:
            raise error
        return real(*arguments, **options)

    monkeypatch.setattr(socket.socket, method, failing, raising=False)


def photos_at(site, folder, count):
    for number in range(count):
        (site.folder / f"{number}.jpg").write_bytes(tiny_data.jpeg(number))
    return [Picture(folder / f"{number}.jpg", url=f"{site.url}/{number}.jpg") for number in range(count)]


def test_photos_share_connections(site, tmp_path):
    obtain(photos_at(site, tmp_path / "photos", 64))
    assert len(site.requests) == len(list(tmp_path.glob("photos/*.jpg"))) == 64
    assert len(site.connections) <= 16


@pytest.mark.parametrize("fault", ["busy", "unreachable", "ssl"])
def test_an_outage_of_ten_minutes_is_waited_out(fault, site, pauses, tmp_path, monkeypatch):
    first, second = photos_at(site, tmp_path, 2)
    obtain([first])
    downloads._client.cache_clear()
    if fault == "busy":
        site.busy = 28
    elif fault == "unreachable":
        fail_sockets(monkeypatch, "connect", 27, OSError("Network is unreachable"))
    else:
        fail_sockets(monkeypatch, "recv", 27, ssl.SSLError("decryption failed or bad record mac"))
    obtain([second])
    assert second.path.read_bytes() == tiny_data.jpeg(1)
    assert 600 < sum(pauses) < 700


def test_an_outage_without_end_stops_all_downloads(site, pauses, tmp_path):
    site.busy = float("inf")
    with pytest.raises(UserError, match=r"Cannot download .*\.jpg.*503.*The same command continues"):
        obtain(photos_at(site, tmp_path, 200))
    assert len({path for path, _ in site.requests}) < 200


def test_a_machine_without_a_network_is_told_soon_what_to_do(site, pauses, tmp_path, monkeypatch):
    fail_sockets(monkeypatch, "connect", 1000, OSError("Network is unreachable"))
    with pytest.raises(UserError, match=r"unreachable.*`lit-hallu download`"):
        download(f"{site.url}/file", tmp_path / "got")
    assert 0 < sum(pauses) < 10


def test_a_full_disk_is_named_and_the_download_continues(site, pauses, tmp_path):
    (site.folder / "file").write_bytes(content := bytes(range(250)) * 400)
    with file_limit(30_000), pytest.raises(UserError, match=r"Cannot write .*got\.part"):
        download(f"{site.url}/file", tmp_path / "got")
    assert download(f"{site.url}/file", tmp_path / "got").read_bytes() == content
    assert (site.requests, pauses) == ([("/file", 0), ("/file", 30_000)], [])


@pytest.mark.parametrize("ranges", [True, False])
def test_a_dropped_download_continues(site, tmp_path, ranges):
    content = bytes(range(250)) * 4
    (site.folder / "file").write_bytes(content)
    site.ranges, site.drops = ranges, 1
    for _ in range(2):
        assert (
            download(f"{site.url}/file", tmp_path / "got", hashlib.sha256(content).hexdigest()).read_bytes() == content
        )
    assert site.requests == [("/file", 0), ("/file", 500)]


def test_a_kill_just_before_the_rename(site, tmp_path):
    for path in (site.folder / "file", tmp_path / "got.part"):
        path.write_bytes(b"whole")
    assert download(f"{site.url}/file", tmp_path / "got").read_bytes() == b"whole"


def test_a_missing_or_altered_file_leaves_nothing(site, tmp_path):
    (site.folder / "file").write_bytes(b"altered")
    for name, cause in (("gone", "404"), ("file", "checksum")):
        with pytest.raises(UserError, match=f"{name}.*{cause}"):
            download(f"{site.url}/{name}", tmp_path / "got", "0" * 64)
    assert not list(tmp_path.glob("got*"))


def test_fit_downloads_the_annotations_and_only_the_images_it_needs(site, coco, arguments, tmp_path):
    shutil.copytree(coco, site.folder, dirs_exist_ok=True)
    with zipfile.ZipFile(site.folder / "annotations/annotations_trainval2017.zip", "w") as archive:
        for path in (coco / "annotations").iterdir():
            archive.write(path, f"annotations/{path.name}")
        archive.writestr("../../escaped.txt", "")
    site.drops = 1
    command = [
        *arguments(),
        "data.root=null",
        "popev2.source=built",
        f"data.download={site.url}",
        "data.max_train=6",
        "data.max_val=2",
    ]
    results = fit(*command)
    assert results.metrics["chair/chair_s"]["n"] == 2
    paths = [path.split("/")[1] for path, _ in site.requests]
    assert {name: paths.count(name) for name in paths} == {"annotations": 2, "val2017": 2, "train2017": 6}
    assert not list(tmp_path.rglob("escaped.txt"))
    assert fit(*command).metrics == results.metrics
    assert len(site.requests) == 10
