"""The docs' commands, links and names are sound."""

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
