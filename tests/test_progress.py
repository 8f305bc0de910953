import re
import sys

import pytest

from lit_hallu import progress
from lit_hallu.messages import Prompt


@pytest.fixture
def shown(backbone_of, pictures, capsys, monkeypatch):
    """Gives what one reply of 8 tokens writes to stderr, if progress may be drawn every so many seconds."""
    backbone = backbone_of("llava")
    backbone.head  # noqa: B018 (loading has a bar of its own)
    capsys.readouterr()
    monkeypatch.setattr(progress, "_shown", True)

    def generate(seconds, terminal):
        monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
        for name in ("_BAR_SECONDS", "_LINE_SECONDS"):
            monkeypatch.setattr(progress, name, seconds)
        backbone.generate([Prompt(pictures[0], "Describe it.")], 8, label="Captions")
        return capsys.readouterr().err

    return generate


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_moves_while_no_reply_has_ended(terminal, shown):
    text = shown(1e-9, terminal)
    shares = [float(each) for each in re.findall(r"Captions: ([\d.]+)%", text)]
    assert shares == sorted(shares) and shares[0] > 0 and shares[-1] == 100 and len(set(shares)) > 4
    assert all(stage in text for stage in ("encoding images", "prefill", "decoding"))
    assert ("\r" in text) == terminal
    assert terminal or len(text.splitlines()) == len(shares)


def test_a_quick_stage_writes_nothing_into_a_pipe(shown):
    assert shown(600, False) == ""


def test_progress_can_be_switched_off(shown):
    progress.enable(False)
    assert shown(1e-9, True) == ""
