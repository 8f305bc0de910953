"""Measure a model's object hallucination. With a head or a decoder, report the paired change from the plain model.

usage: lit-hallu evaluate [recipe=NAME|FILE] [key=value ...]

examples:
  lit-hallu evaluate recipe=demo
  lit-hallu evaluate head=checkpoints/RUN/head.safetensors data.root=coco data.max_val=500
  lit-hallu evaluate recipe=self_validation_smolvlm256m data.root=coco sweep.n=[1,3,5]
  lit-hallu evaluate model.url=http://localhost:8000/v1 model.name=OpenGVLab/InternVL2-8B data.root=coco

often set: benchmarks=[popev2,pope,chair,mme], decoder, data.val, data.max_val, lexicon, judge.name, out.
  docs/settings.md has them all. A server's key goes in $LIT_HALLU_API_KEY.
"""

from typing import TYPE_CHECKING

from lit_hallu.commands import cli
from lit_hallu.commands.config.settings import Settings

if TYPE_CHECKING:
    from lit_hallu.reporting.results import Results


def evaluate(*arguments: str) -> "Results":
    """Runs the benchmarks, and returns the scores.

    Args:
        *arguments: `key=value` strings, as on the command line, such as `"benchmarks=[pope,chair]"`.
    """
    settings = Settings(arguments)

    from lit_hallu.commands import evaluation

    return evaluation.evaluate(settings)


if __name__ == "__main__":
    cli.main(evaluate, __doc__)
