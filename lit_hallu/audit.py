"""Have several runs' captions labelled blind, and count each one's invented objects and false details.

usage: lit-hallu audit runs=[A,B] out=DIR [labels=FILE] [judge.name=MODEL] [key=value ...]

examples:
  lit-hallu audit runs=[checkpoints/A,checkpoints/B] out=audit data.max_val=150
  lit-hallu audit runs=[ours.jsonl,theirs.jsonl] images=photos out=audit
  lit-hallu audit out=audit labels=labels.jsonl
  lit-hallu audit out=audit labels=[first.jsonl,second.jsonl]
  lit-hallu audit runs=[checkpoints/A] out=audit judge.name=gpt-4o

It first writes DIR/sheet, which is all that a labeller gets: sheet.html for a person, sheet.jsonl for a model.
DIR/key.json says which run wrote which caption. With labels or a vision judge, it scores each run.
often set: baseline (the row from which changes are measured), labeller, untouched=false, seed, judge.url,
  details=false (label objects alone). docs/audit.md explains them.
"""

from typing import TYPE_CHECKING

from lit_hallu.commands import cli
from lit_hallu.commands.config.settings import Settings
from lit_hallu.errors import UserError

if TYPE_CHECKING:
    from lit_hallu.auditing.results import AuditResults
    from lit_hallu.commands.auditing import Sheet


def audit(*arguments: str) -> "Sheet | AuditResults":
    """Returns the sheet, or with labels or a judge the scores.

    Args:
        *arguments: `key=value` strings, as on the command line, such as `"runs=[A,B]"` and `"out=audit"`.
    """
    settings = Settings(arguments)
    if not (settings.peek("runs") or settings.peek("out")):
        raise UserError("Name the runs with runs=[A,B], or an audit's folder with out=.")

    from lit_hallu.commands.auditing import run_audit

    return run_audit(settings)


if __name__ == "__main__":
    cli.main(audit, __doc__)
