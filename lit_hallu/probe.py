"""Show where in a model hallucination arises: layerwise probes with their controls, the logit lens,
co-occurrence bias, and reliance on language priors.

usage: lit-hallu probe [recipe=NAME|FILE] [key=value ...]

examples:
  lit-hallu probe recipe=demo
  lit-hallu probe recipe=probe_smolvlm256m data.root=coco data.train=train2017 data.val=val2017
  lit-hallu probe model=llava15_7b data.root=coco probe.classes=[dog] head=head.safetensors

often set: probe.classes, probe.max_train, probe.captions, data.max_val, strategy, out.
  docs/settings.md has them all.
"""

from typing import TYPE_CHECKING

from lit_hallu.commands import cli
from lit_hallu.commands.config.settings import Settings

if TYPE_CHECKING:
    from lit_hallu.reporting.results import Results


def probe(*arguments: str) -> "Results":
    """Takes the command's `key=value` arguments."""
    settings = Settings(arguments)

    from lit_hallu.commands.diagnosis import diagnose

    return diagnose(settings)


if __name__ == "__main__":
    cli.main(probe, __doc__)
