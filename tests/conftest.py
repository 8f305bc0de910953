import functools
import gc
import http.server
import json
import os
import threading
from pathlib import Path

import hypothesis
import pytest
import torch

from lit_hallu.backbone.engine import BatchedEngine, Decoding
from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.model import Backbone
from lit_hallu.data.pictures import Picture
from tests import tiny_data, tiny_models

hypothesis.settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

REPOSITORY = Path(__file__).parent.parent
# A random model babbles, so the guard would judge noise. tiny.yaml has the same limits.
LAX_LIMITS = {"min_length": 0, "max_length": 100, "min_recall": 0, "max_new_tokens": 20}
LAX_LIMITS |= {f"max_{score}_rise": 100 for score in ("empty", "repetition", "truncated")}
NO_GUARD = [f"guard.{name}={value}" for name, value in LAX_LIMITS.items()]


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # two workers with all threads each would slow each other severalfold
        threads = max(os.cpu_count() // config.workerinput["workercount"], 1)
        os.environ["OMP_NUM_THREADS"] = str(threads)
        torch.set_num_threads(threads)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("real"))  # the longest file starts first


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """Unloading a model collects garbage, which would walk through all of torch and transformers each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))


@pytest.fixture(scope="session")
def public_data():
    """COCO photos and published CHAIR verdicts, which are other people's files. docs/development.md lists them."""
    folder = REPOSITORY.parent / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{folder} is absent")
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the folder of a family's tiny model."""
    return functools.cache(lambda family, seed=0: tiny_models.save(family, tmp_path_factory.mktemp(family), seed))


@pytest.fixture(scope="session")
def coco(tmp_path_factory):
    return tiny_data.write_coco(tmp_path_factory.mktemp("data") / "café, [coco]")


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for index, size in enumerate(tiny_data.SIZES):
        tiny_data.noise(index, size).save(folder / f"{index}.png")
    return [Picture(path) for path in sorted(folder.iterdir())]


@pytest.fixture
def backbone_of(tiny, tmp_path):
    def make(family, cache="cache", **settings):
        return Backbone(ModelSettings(str(tiny(family)), **{"dtype": "float32"} | settings), tmp_path / cache)

    return make


def tiny_arguments(model, coco, cache):
    """A quick run on a tiny model. The small sizes are in a recipe, which serves every command."""
    return [f"model.name={model}", f"data.root={coco}", f"cache={cache}", f"recipe={REPOSITORY / 'tests/tiny.yaml'}"]


@pytest.fixture
def arguments(tiny, coco, tmp_path):
    return lambda family="llava": tiny_arguments(tiny(family), coco, tmp_path / "cache")


@pytest.fixture
def passes(monkeypatch):
    """Counts the images that the vision tower sees, and the passes of the language model."""
    counts = {"encode": 0, "read": 0}
    for name, attribute in (("encode", "_with_features"), ("read", "_language_pass")):
        method = getattr(BatchedEngine, attribute)

        def counted(*arguments, name=name, method=method, **options):
            counts[name] += 1
            return method(*arguments, **options)

        monkeypatch.setattr(BatchedEngine, attribute, counted)
    return counts


@pytest.fixture
def first_passes(monkeypatch):
    """The number of lines in each pass over the starts of prompts."""
    seen, first_pass = [], BatchedEngine.first_pass

    def counted(engine, rows, *arguments, **options):
        seen.append(len(rows))
        return first_pass(engine, rows, *arguments, **options)

    monkeypatch.setattr(BatchedEngine, "first_pass", counted)
    return seen


@pytest.fixture
def steps(monkeypatch):
    """The number of rows in each decoding step."""
    seen, extend = [], Decoding.extend
    monkeypatch.setattr(Decoding, "extend", lambda *given: seen.append(len(given[1])) or extend(*given))
    return seen


@pytest.fixture
def serve():
    """Starts a request handler on loopback, and gives its URL."""
    servers = []

    def start(handler):
        handler.log_message = lambda *_: None
        servers.append(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=servers[-1].serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def endpoint(serve):
    """An OpenAI-compatible server. It plays its `script` of faults first, and then says `reply(text)`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        together = None
        reply = staticmethod(lambda text: "Yes, a dog.")

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.seen.append({name.title(): value for name, value in self.headers.items()} | {"request": request})
            action = self.script.pop(0) if self.script else 200
            if self.together:
                self.together.wait(20)
            if action == "stall":
                self.rfile.read(1)  # until the client gives up
            if action in ("hang up", "stall"):
                return
            content = request["messages"][-1]["content"]
            text = content if isinstance(content, str) else content[-1]["text"]
            message = {"role": "assistant", "content": "Hm." if action == "waffle" else self.reply(text)}
            completion = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
            bodies = {200: completion, "waffle": completion, "garbage": {"choices": []}}
            body = json.dumps(bodies.get(action, {"error": self.headers["Authorization"]})).encode()
            self.send_response(200 if action in bodies else action)
            for header in (("Content-Type", "application/json"), ("Retry-After-Ms", 1), ("Content-Length", len(body))):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    Handler.seen, Handler.script, Handler.url = [], [], f"{serve(Handler)}/v1"
    return Handler
