"""The papers' recipes from `download` to their end, with every address on the internet served from loopback."""

import hashlib
import http.server
import json
import shutil
import socket
import threading
import time
import zipfile
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import datasets
import httpx2
import huggingface_hub
import pytest
import torch
from huggingface_hub.utils import _http
from transformers import AutoModelForImageTextToText

from lit_hallu.commands.config.settings import Settings
from lit_hallu.data import download as downloads
from lit_hallu.data.dataset import COCO_URL, Dataset
from lit_hallu.data.published import releases, word_lists
from lit_hallu.download import download
from lit_hallu.errors import UserError
from lit_hallu.evaluate import evaluate
from lit_hallu.export import export
from lit_hallu.files import file_digest, read_records, write_bytes
from lit_hallu.fit import fit
from lit_hallu.objects.lexicon import BUILTIN
from tests import tiny_data
from tests.conftest import NO_GUARD

COMMIT = "c" * 40
SMALL = ["cache=cache", "caption.max_new_tokens=20", "model.dtype=float32", "trainer.accelerator=cpu"]
OBLIVIATE = ["recipe=obliviate_qwen2vl7b", *SMALL, "data.forget_samples=3", "unlearn.lr=3e-3"]
# A random model's captions on one held-back photo say nothing.
NO_GUARD += ["guard.max_length=100", "guard.max_truncated_rise=100", "guard.max_new_tokens=20"]


class Internet(http.server.BaseHTTPRequestHandler):
    """Serves https://HOST/PATH from `folder`/HOST/PATH, with the hub's API. A file's first transfer breaks off."""

    protocol_version = "HTTP/1.1"

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body), "X_Repo_Commit": COMMIT} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body if self.command != "HEAD" else b"")

    def hub_api(self, kind, owner, name, verb="", *rest):
        folder = self.folder / "huggingface.co" / (kind if kind == "datasets" else "") / owner / name
        files = [{"type": "file", "path": p.name, "size": p.stat().st_size, "oid": p.name} for p in folder.iterdir()]
        asked = unquote(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        if verb == "tree" and rest[1:]:
            return self.reply(404, X_Error_Code="EntryNotFound")
        listings = {"tree": files, "paths-info": [each for each in files if each["path"] in asked]}
        self.reply(200, json.dumps(listings.get(verb, {"id": f"{owner}/{name}", "sha": COMMIT})).encode())

    def do_GET(self):
        place = unquote(urlsplit(self.path).path).strip("/")
        if place.startswith(("huggingface.co/api/models/", "huggingface.co/api/datasets/")):
            return self.hub_api(*place.split("/")[2:])
        path = self.folder / place.replace("/resolve/main/", "/").replace(f"/resolve/{COMMIT}/", "/")
        if not path.is_file():
            return self.reply(404, X_Error_Code="EntryNotFound")
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        body = path.read_bytes()[start:]
        self.transfers[path] += self.command == "GET"
        self.close_connection = self.command == "GET" and self.transfers[path] == 1
        headers = {"Content_Length": len(body), "ETag": hashlib.sha1(path.read_bytes()).hexdigest()}
        self.reply(206 if start else 200, body[: len(body) // 2] if self.close_connection else body, **headers)

    do_HEAD = do_POST = do_GET


@pytest.fixture
def internet(serve, tmp_path, monkeypatch):
    """`place(url)` is where to put that address's file. Once `connected` is False, no socket connects."""
    handler = type("Handler", (Internet,), {"folder": tmp_path / "internet", "transfers": Counter()})
    port, connect = urlsplit(serve(handler)).port, socket.socket.connect
    state = SimpleNamespace(connected=True, transfers=handler.transfers)
    state.place = lambda url: handler.folder / url.partition("://")[2]

    class ToLoopback(httpx2.HTTPTransport):
        def handle_request(self, request):
            url = f"http://127.0.0.1:{port}/{request.url.host}{request.url.raw_path.decode()}"
            return super().handle_request(
                httpx2.Request(request.method, url, headers=request.headers, content=request.read())
            )

    def connect_to_loopback_only(self, address):
        if not (state.connected and address == ("127.0.0.1", port)):
            raise OSError("Network is unreachable")
        connect(self, address)

    def client():
        limits = httpx2.Limits(max_keepalive_connections=0)  # so that no connection outlives the network
        return httpx2.Client(transport=ToLoopback(limits=limits), follow_redirects=True)

    ours = client()
    monkeypatch.setattr(socket.socket, "connect", connect_to_loopback_only, raising=False)
    monkeypatch.setattr(downloads, "_client", lambda: ours)
    monkeypatch.setattr(downloads, "_answered", set())
    monkeypatch.setattr(downloads, "Event", type("Hurried", (threading.Event,), {"wait": lambda *_: None}))
    monkeypatch.setattr(time, "sleep", lambda _: None)  # the hub's client waits between its tries
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    words = replace(releases.CHAIR_WORDS, sha256=file_digest(BUILTIN))
    monkeypatch.setitem(word_lists._RELEASED, "standard", words)
    write_bytes(state.place(f"{releases.GITHUB}/{words.repository}/{words.commit}/{words.file}"), BUILTIN.read_bytes())
    huggingface_hub.set_client_factory(client)
    yield state
    huggingface_hub.set_client_factory(_http.default_client_factory)


def publish_coco(internet, year, **ids):
    root = internet.place(COCO_URL)
    for split, numbers in ids.items():
        tiny_data.write_split(root, f"{split}{year}", numbers)
        prefix, labels = f"COCO_{split}2014_" * (year == 2014), root / f"annotations/instances_{split}{year}.json"
        labels.write_text(labels.read_text().replace('"file_name": "', f'"file_name": "{prefix}'))
        for path in list((root / f"{split}{year}").iterdir()):
            path.rename(path.with_name(prefix + path.name))
    with zipfile.ZipFile(root / f"annotations/annotations_trainval{year}.zip", "w") as archive:
        for path in root.glob(f"annotations/*{year}.json"):
            archive.write(path, f"annotations/{path.name}")
            path.unlink()


@pytest.fixture
def obliviates_data(internet, tiny):
    """POPEv2 scores the training photos 1 and 2, POPE the photo 3, and no instruction is about 13."""
    hub = internet.place("https://huggingface.co")
    shutil.copytree(tiny("qwen2_vl"), hub / "Qwen/Qwen2-VL-7B-Instruct")
    publish_coco(internet, 2017, train=range(1, 14), val=range(101, 104))
    for name in ("liuhaotian/LLaVA-Instruct-150K", "Monosail/POPEv2"):
        (hub / "datasets" / name).mkdir(parents=True)
    records = read_records(tiny_data.write_instructions(hub / "all.json", range(1, 13)))
    for name, own in (("detail_23k", records[::3]), ("complex_reasoning_77k", records[1::3])):
        (hub / f"datasets/liuhaotian/LLaVA-Instruct-150K/{name}.json").write_text(json.dumps(own))
    tiny_data.write_popev2(hub / "datasets/Monosail/POPEv2/test.parquet", [1, 2])
    (hub / "datasets/Monosail/POPEv2/README.md").write_text("# POPEv2\n")
    (popes_list,) = Settings(OBLIVIATE).peek("data.exclude")
    tiny_data.write_lines(internet.place(popes_list), [{"image": "COCO_val2014_000000000003.jpg"}])


def test_the_7b_recipe_from_download_to_export(internet, obliviates_data, tmp_path, monkeypatch):
    assert download(*OBLIVIATE, *NO_GUARD).photos == 4 + 3 + 9
    assert sorted(int(path.stem) for path in tmp_path.glob("cache/coco/train2017/*.jpg")) == list(range(4, 13))
    assert set((+internet.transfers).values()) == {2}  # each was broken off once, and none was fetched again
    internet.connected = False

    results = fit(*OBLIVIATE, *NO_GUARD, "out=run")
    assert results.provenance["benchmarks"]["popev2"]["pairs"] == "official"
    assert results.provenance["model"]["revision"] == COMMIT
    assert (results.metrics["popev2/accuracy"]["n"], results.metrics["chair/chair_s"]["n"]) == (2, 3)
    assert [results.provenance["training"][key] for key in ("unlearning_samples", "retain_samples")] == [3, 12]

    for library in (huggingface_hub.constants, datasets.config):
        monkeypatch.setattr(library, "HF_HUB_OFFLINE", True)
    assert fit(*OBLIVIATE, *NO_GUARD, "out=run").metrics == results.metrics

    export("head=run", "out=model", "cache=cache")
    exported = AutoModelForImageTextToText.from_pretrained("model", dtype=torch.float32).lm_head.weight
    base = AutoModelForImageTextToText.from_pretrained("Qwen/Qwen2-VL-7B-Instruct", dtype=torch.float32).lm_head.weight
    trained = torch.load("run/last.ckpt", weights_only=True)["state_dict"]["lm_head.weight"]
    torch.testing.assert_close(exported, trained)
    assert not torch.equal(exported, base)


@pytest.mark.parametrize(("command", "need"), [(fit, "the run folder"), (download, "photos and annotations")])
def test_room_is_checked_before_any_weight_or_photo_is_downloaded(
    command, need, internet, obliviates_data, monkeypatch
):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5e8))
    with pytest.raises(UserError, match=f"0.5 GB free: .* for weights .* for {need} in"):
        command(*OBLIVIATE)
    assert {path.parent.name for path in internet.transfers} == {"Qwen2-VL-7B-Instruct"}
    assert not [path for path in internet.transfers if path.suffix == ".safetensors"]


def test_a_checkers_second_model_is_downloaded_and_no_data(internet, obliviates_data, tiny):
    assert download(f"model.name={tiny('llava')}", "verify.second_model=Qwen/Qwen2-VL-7B-Instruct", *SMALL).photos == 0
    model = internet.place("https://huggingface.co/Qwen/Qwen2-VL-7B-Instruct")
    assert set(model.glob("*.safetensors")) < set(internet.transfers) <= set(model.iterdir())


def test_a_comparison_gets_each_rows_photos_and_those_for_tuning(internet, tiny, tmp_path):
    publish_coco(internet, 2017, train=range(1, 14), val=range(101, 104))
    rows = ["rows.Tilt=method=tilt data.max_train=2", "rows.VCD=decoder=vcd", "tuning.images=3", "data.max_train=3"]
    download(f"model.name={tiny('llava')}", *SMALL, *rows, "benchmarks=[chair]", "data.max_val=2")
    assert Counter(path.parent.name for path in tmp_path.glob("cache/coco/*/*.jpg")) == {"train2017": 3, "val2017": 2}


def test_self_validation_scores_its_authors_list(internet, tiny, tmp_path):
    command = ["recipe=self_validation_llava15_7b", f"model.name={tiny('llava')}", *SMALL]
    publish_coco(internet, 2014, train=range(1, 3), val=range(11, 18))
    listed = internet.place(Settings(command).peek("data.val"))
    tiny_data.write_lines(listed, [{"question_id": at, "image": f"{n:012d}.jpg"} for at, n in enumerate((16, 12))])
    assert download(*command).photos == 2
    internet.connected = False
    results = evaluate(*command)
    assert [row["image_id"] for row in read_records(results.folder / "answers/chair.jsonl")] == [12, 16]


def test_listed_photos_are_found_in_any_split_and_not_trained_on(coco, tmp_path):
    listed = tiny_data.write_lines(tmp_path / "list.jsonl", [{"image": f"{n:012d}.jpg"} for n in (2, 103)])
    data = Dataset(coco, val=listed, cache=tmp_path)
    assert [photo.id for photo in data.val_photos] == [2, 103]
    assert [photo.id for photo in data.train_photos] == [1, *range(3, 14)]
    tiny_data.write_lines(listed, [{"image": "000000000999.jpg"}])
    with pytest.raises(UserError, match=r"data\.val lists .*list\.jsonl.*000000000999"):
        Dataset(coco, val=listed, cache=tmp_path).val_photos  # noqa: B018
