"""Put methods or finished runs in one table, tuned alike and compared at equal recall, ready for a paper.

usage: lit-hallu compare recipe=NAME|FILE [key=value ...]
       lit-hallu compare runs=[FOLDER,FOLDER,...] [names=[NAME,NAME,...]] [out=DIR]

examples:
  lit-hallu compare recipe=baselines_smolvlm256m data.root=coco jobs=2
  lit-hallu compare model=qwen2vl2b data.root=coco rows.VCD=decoder=vcd rows.ours=method=tilt
  lit-hallu compare runs=[checkpoints/alpha0,checkpoints/obliviate] out=table
  lit-hallu compare runs=[greedy_captions,checked_captions] model=smolvlm256m
  lit-hallu compare runs=[table,checkpoints/new] out=larger

A row holds arguments for evaluate, or with method= for fit. rows.NAME=null drops one. The same command resumes.
Each row's main option is tuned on tuning.images training photos, unless the row sets it. docs/compare.md has more.
"""

from typing import TYPE_CHECKING

from lit_hallu.commands import cli
from lit_hallu.commands.config.settings import Settings

if TYPE_CHECKING:
    from lit_hallu.reporting.comparison import Comparison


def compare(*arguments: str) -> "Comparison":
    """Runs the rows or opens the finished runs, and returns their table.

    Args:
        *arguments: `key=value` strings, as on the command line, such as `"runs=[plain,tuned]"`.
    """
    settings = Settings(arguments)

    from lit_hallu.commands.comparing import comparison

    return comparison.compare(settings)


if __name__ == "__main__":
    cli.main(compare, __doc__)
