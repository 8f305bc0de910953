"""Imports point one way, and the docs' commands and links are sound."""

import ast
import re
import shlex

from lit_hallu.commands.config.settings import Settings
from tests.conftest import REPOSITORY

# A part may import those before it.
LAYERS = ["errors", "processes", "spreadsheets", "files", "content", "fingerprint", "recipes", "components", "ranks"]
LAYERS += ["progress", "objects", "claims", "metrics", "data", "messages", "backbone", "servers", "artifacts"]
LAYERS += ["checking", "decoding", "benchmarks", "reporting", "vlm"]
LAYERS += ["datamodule", "lightning_base", "callbacks", "probing", "methods", "auditing", "commands"]


def test_imports_point_one_way_and_only_the_models_know_transformers():
    seen = 0
    for path in (path for top in ("lit_hallu", "callbacks") for path in (REPOSITORY / top).rglob("*.py")):
        part = path.relative_to(REPOSITORY).as_posix().removeprefix("lit_hallu/").split("/")[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in (f"{getattr(node, 'module', '')}.{each.name}".strip(".").split(".") for each in node.names):
                    assert name[0] not in ("transformers", "peft") or part in ("backbone", "artifacts"), path
                    if name[0] == "lit_hallu" and part in LAYERS and name[1] != "__version__":
                        assert LAYERS.index(name[1]) <= LAYERS.index(part), (path, name)
                        seen += 1
    assert seen > 500


def test_every_command_in_the_docs_has_sound_settings():
    pages = [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md"), *(REPOSITORY / "lit_hallu").glob("*.py")]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages).replace("\\\n", "")
    commands = re.findall(r"(?<!usage: )lit-hallu [a-z]+ ([a-z\"][^`\n]*=[^`\n]*)", text)
    assert len(commands) > 30
    for command in commands:
        arguments = shlex.split(re.sub(r"\$[A-Z]+", "", command), comments=True)
        if "key=value" not in command:
            Settings([each for each in arguments if not re.fullmatch(r"recipe=.*\.yaml|\[.*\]", each)])


def test_the_docs_links_lead_somewhere():
    for page in (REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")):
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                    page,
                    anchor,
                )
