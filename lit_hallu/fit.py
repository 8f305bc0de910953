"""Train hallucination out of a model, and compare before with after.

usage: lit-hallu fit [recipe=NAME|FILE] [method=NAME] [key=value ...]

examples:
  lit-hallu fit recipe=demo
  lit-hallu fit recipe=best_smolvlm256m data.root=coco data.max_train=500 data.max_val=200
  lit-hallu fit model=qwen2vl2b data.images=photos
  lit-hallu fit recipe=obliviate_qwen2vl7b model.quantize=nf4
  lit-hallu fit recipe=obliviate_qwen2vl72b trainer.devices=8 dry_run=true

methods: distill covers every kind of claim, without labels. obliviate and tilt change lm_head alone.
  full, lora, less_is_more, nullu, hadpo, povid, steer and ablate_heads are baselines.
often set: model.name, data.max_train, data.max_val, unlearn.alpha, unlearn.lr, trainer.max_epochs,
  benchmarks, lexicon, strategy, out, cache, seed. docs/settings.md has them all.

The same command resumes a stopped run. `lit-hallu recipes` lists the recipes.
"""

from typing import TYPE_CHECKING

from lit_hallu.commands import cli
from lit_hallu.commands.config.settings import Settings

if TYPE_CHECKING:
    from lit_hallu.commands.planning.plan import Plan
    from lit_hallu.reporting.results import Results


def fit(*arguments: str) -> "Results | Plan | str":
    """Trains, and returns the scores before and after. With `dry_run=true` it returns the plan.

    Args:
        *arguments: `key=value` strings, as on the command line, such as `"recipe=demo"`.
    """
    settings = Settings(arguments)

    from lit_hallu.commands import training  # torch takes seconds to import, so a mistyped key is answered first

    return training.fit(settings)


if __name__ == "__main__":
    cli.main(fit, __doc__)
