"""Score answers from any tool. No model is loaded.

usage: lit-hallu score benchmark=NAME answers=FILE|FOLDER [references=FILE|FOLDER] [key=value ...]

examples:
  lit-hallu score benchmark=chair answers=captions.jsonl references=coco lexicon=standard
  lit-hallu score benchmark=pope answers=answers.jsonl references=coco_pope_random.json
  lit-hallu score benchmark=mme answers=my_mme_folder
  lit-hallu score benchmark=mmhal answers=checkpoints/RUN judge.name=gpt-4o

benchmarks: popev2, pope, repope, chair, object_halbench, amber, dash_b, hallusionbench, mme, rope, vqa,
  mmhal, llava_bench, judged, or your class's path.
often set: baseline (other answers, for a paired change), answer_field, data.val, pope.parser, judge.url, verdicts, out.
  docs/scoring.md has the formats.
"""

from typing import TYPE_CHECKING

from lit_hallu.commands import cli
from lit_hallu.commands.config.settings import Settings
from lit_hallu.errors import UserError

if TYPE_CHECKING:
    from lit_hallu.reporting.results import Results


def score(*arguments: str) -> "Results":
    """Scores a file of answers, and returns the scores.

    Args:
        *arguments: `key=value` strings, as on the command line, such as `"answers=captions.jsonl"`.
    """
    settings = Settings(arguments)
    if not (settings["benchmark"] and settings["answers"]):
        raise UserError("score needs benchmark=NAME and answers=FILE. See --help.")
    if settings.peek("verdicts") and settings["baseline"]:
        raise UserError("verdicts= belongs to one set of answers, so it cannot go with baseline=.")

    from lit_hallu.commands.scoring import score_answers

    return score_answers(settings)


if __name__ == "__main__":
    cli.main(score, __doc__)
