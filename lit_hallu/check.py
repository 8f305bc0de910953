"""Mark the false claims in any system's captions, and estimate their rate. It needs no annotations.

usage: lit-hallu check images=FOLDER answers=FILE [recipe=check_smolvlm | model=NAME] [key=value ...]

examples:
  lit-hallu check recipe=check_smolvlm images=photos answers=captions.jsonl
  lit-hallu check model=smolvlm256m answers=checkpoints/caption-1a2b3c4d
  lit-hallu check recipe=check_smolvlm images=photos labels=labels.jsonl
  lit-hallu check model=smolvlm256m images=photos answers=train.json min_confidence=0.5 repair=true

answers= has rows {image, caption}, or any form that `score` reads, or is a run folder.
labels= brings its own captions, and measures the checker against their labels.
Without a recipe or a model, it takes recipe=check_smolvlm.
min_confidence= also writes the rows that reach it, in the input's form; pairs=true writes preference pairs.
A stopped run goes on with the same command.
often set: kinds, repair, verify.threshold, verify.fit, answer_field, max_cache_gb, out. docs/check.md has them all.
"""

from typing import TYPE_CHECKING

from lit_hallu.commands import cli
from lit_hallu.commands.config.settings import Settings
from lit_hallu.errors import UserError

if TYPE_CHECKING:
    from lit_hallu.reporting.results import Results


def check(*arguments: str) -> "Results":
    """Returns the scores. The claims are in `checked.jsonl`, in the result's `folder`.

    Args:
        *arguments: `key=value` strings, as on the command line, such as `"answers=captions.jsonl"` and `"repair=true"`.
    """
    settings = Settings(arguments)
    if bool(settings.peek("answers")) == bool(settings.peek("labels")):
        raise UserError("Name the texts with either answers=FILE or labels=FILE, which brings its own captions.")
    if not (settings.recipe or settings.peek("model.name", str) or settings.peek("head")):
        settings = Settings(["recipe=check_smolvlm", *arguments])

    from lit_hallu.commands.checking.command import check_answers

    return check_answers(settings)


if __name__ == "__main__":
    cli.main(check, __doc__)
