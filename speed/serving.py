"""Real servers on loopback, for the benchmarks and the tests."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from lit_hallu.errors import UserError

_START_SECONDS = 120


def _is_ready(address: str) -> bool:
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{address}/health", trust_env=False).is_success
    return False


@contextmanager
def running(line: Sequence[str | Path], log: Path, **environment: str) -> Iterator[tuple[str, int]]:
    """Starts a server that takes `--host` and `--port`. Gives its URL and process id, once it is healthy."""
    port = find_free_network_port()
    address, deadline = f"http://127.0.0.1:{port}", time.monotonic() + _START_SECONDS
    line = [*line, "--host", "127.0.0.1", "--port", str(port)]
    with (
        log.open("w") as output,
        subprocess.Popen(line, stdout=output, stderr=output, env=os.environ | environment) as server,
    ):
        try:
            while not _is_ready(address):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise UserError(f"{line[0]} did not start:\n{log.read_text(errors='replace')[-2000:]}")
                time.sleep(0.1)
            yield f"{address}/v1", server.pid
        finally:
            server.kill()


def to_gguf(source: Path, model: Path, folder: Path, dtype: str) -> list[str | Path]:
    """Converts a checkpoint with the script in llama.cpp's `source`. Returns the flags that serve the two files."""
    files = {"--model": folder / "model.gguf", "--mmproj": folder / "mmproj.gguf"}
    for flag, file in files.items():
        line: list[str | Path] = [
            sys.executable,
            source / "convert_hf_to_gguf.py",
            model,
            "--outtype",
            dtype,
            "--outfile",
            file,
        ]
        done = subprocess.run(line + [flag] * (flag == "--mmproj"), capture_output=True, text=True)
        if done.returncode:
            raise UserError(f"llama.cpp cannot convert {model}:\n{done.stderr[-2000:]}")
    return [each for pair in files.items() for each in pair]
