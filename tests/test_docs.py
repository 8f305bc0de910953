"""The docs' commands, links and names are sound."""

import pkgutil
import re
import shlex

from lit_hallu.commands.config.settings import Settings
from tests.conftest import REPOSITORY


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


def test_each_file_that_the_docs_cite_exists():
    text = "".join(page.read_text(encoding="utf-8") for page in (REPOSITORY / "docs").glob("*.md"))
    cited = set(re.findall(r"`((?:lit_hallu|callbacks|recipes|tests|speed)/[a-z\d_./]*)`", text))
    assert len(cited) > 30
    assert not [path for path in cited if not (REPOSITORY / path).exists()]


def test_each_step_of_the_walk_through_names_what_its_file_defines():
    page = (REPOSITORY / "docs/development.md").read_text(encoding="utf-8")
    steps = re.findall(r"\| `(lit_hallu/[\w/]+)\.py` \| `([\w.]+)` \|", page)
    assert len(steps) > 15
    for file, name in steps:
        assert pkgutil.resolve_name(f"{file.replace('/', '.')}:{name}").__module__ == file.replace("/", ".")
