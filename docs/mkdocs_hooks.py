"""Makes the docs site from what the repository already says, so that no page or name is listed a second time.

The navigation is the README's table of docs. The API reference has each class and function that the docs name.
"""

import inspect
import pkgutil
import re
import sys
from itertools import groupby
from pathlib import Path
from typing import Any

import griffe
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent

OUTER_PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
    "LICENSE": "licence.md",
}
COMMANDS = "audit calibrate caption check compare download evaluate export fit probe runs score"
# Methods that users call or override, besides those of `VLM`.
METHODS = {
    "benchmarks.base.Benchmark": "load score",
    "checking.verifiers.Verifier": "confidences",
    "decoding.Decoder": "generate",
    "decoding.Rescoring": "score",
    "methods.base.Method": "prepare save_head",
    "methods.baselines.tuning.Tuning": "examples exchanges loss",
}


class FencedDoctests(griffe.Extension):
    """Shows a docstring's `>>>` lines as code, which Markdown would take for a quotation."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"^>>>(.+\n?)+", "```pycon\n\\g<0>\n```\n", obj.docstring.value, flags=re.M)


def _text(pattern: str) -> str:
    return "\n".join(path.read_text(encoding="utf-8") for path in sorted(ROOT.glob(pattern)))


def public_api() -> dict[str, Any]:
    """The classes and functions of the reference, each under its shortest import path."""
    docs = _text("README.md") + _text("docs/*.md")
    paths = set(re.findall(r"\blit_hallu(?:\.\w+)+", docs + _text("recipes/*/*.yaml")))
    for module, names in re.findall(r"from (lit_hallu[\w.]*) import ([\w, ]+)", docs):
        paths |= {f"{module}.{name.split()[0]}" for name in names.split(",")}
    paths |= {f"lit_hallu.{name}" for name in pkgutil.resolve_name("lit_hallu").__all__}
    for module, files in (("metrics", "lit_hallu/metrics/modules.py"), ("callbacks", "callbacks/*.py")):
        classes = re.findall(r"^class (\w+)", _text(files), re.MULTILINE)
        paths |= {f"lit_hallu.{module}.{name}" for name in classes if re.search(rf"`{name}[`(]", docs)}
    paths |= {f"lit_hallu.{name}.{name}" for name in COMMANDS.split()}
    paths |= {f"lit_hallu.VLM.{name}" for name in re.findall(r"\b(?:vlm|VLM)\.(\w+)\(", docs)}
    for owner, names in METHODS.items():
        paths |= {f"lit_hallu.{owner}", *(f"lit_hallu.{owner}.{name}" for name in names.split())}
    shortest: dict[Any, str] = {}
    for path in sorted(paths, key=lambda path: (len(path), path)):
        if inspect.isclass(target := pkgutil.resolve_name(path)) or inspect.isroutine(target):
            shortest.setdefault(target, path)
    return {path: target for target, path in shortest.items()}


def _reference() -> str:
    def section(path: str) -> str:
        part = path.split(".")[1]
        return (
            "Commands"
            if part in COMMANDS.split()
            else f"lit_hallu.{part}"
            if part.islower() and path.count(".") > 1
            else "lit_hallu"
        )

    api, lines = public_api(), ["# API reference"]
    for title, paths in groupby(sorted(api, key=lambda path: (section(path).swapcase(), path)), section):
        lines.append(f"## {title}")
        for path in paths:
            name = api[path].__qualname__
            # In a checkout, `callbacks` and `recipes` lie beside the package.
            module = re.sub(r"^lit_hallu\.(?=callbacks|recipes)", "", api[path].__module__)
            options = f"{{heading: {path}, toc_label: {name}, heading_level: {3 + name.count('.')}}}"
            lines.append(f"::: {module}.{name}\n    options: {options}")
    return "\n\n".join(lines)


def _in_site(link: str) -> str:
    return OUTER_PAGES.get(link.removeprefix("../"), link.removeprefix("docs/"))


def on_config(config: Any) -> None:
    """A section for each row of the README's table of docs. Pages that it lacks follow the reference."""
    sections: dict[str, list[str]] = {}
    for title, links in re.findall(r"^\| ([^|]+) \| (\[.*) \|$", _text("README.md").split("## Docs")[1], re.MULTILINE):
        sections[title.capitalize()] = [_in_site(link) for link in re.findall(r"\]\(([^)#]+)\)", links)]
    listed = {"index.md", *(page for pages in sections.values() for page in pages)}
    rest = sorted({*(path.name for path in ROOT.glob("docs/*.md")), *OUTER_PAGES.values()} - listed)
    config.nav = ["index.md", *({title: pages} for title, pages in sections.items()), "api.md", *rest]


def on_files(files: Files, config: Any) -> None:
    sys.path.insert(0, str(ROOT))  # the checkout's package, and not an installed one
    files.append(File.generated(config, "api.md", content=_reference()))
    for name, page in OUTER_PAGES.items():
        files.append(File.generated(config, page, content=_text(name)))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Links are written for the repository, where the README lies beside `docs/`."""
    return re.sub(r"(?<=\]\()[\w./-]+", lambda link: _in_site(link[0]), markdown)
