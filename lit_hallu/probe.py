"""Show where a model holds a label, with linear probes and their controls: your own label, whether an object
will be invented, or whether it is there. The last comes with the logit lens and the model's language priors.

usage: lit-hallu probe [recipe=NAME|FILE] [key=value ...]

examples:
  lit-hallu probe recipe=demo
  lit-hallu probe model=smolvlm256m labels=labels.csv images=photos probe.sites=[residual,head] out=run
  lit-hallu probe model=smolvlm256m probe.file=run images=new_photos
  lit-hallu probe model=smolvlm256m labels=invented data.root=coco data.max_train=500 data.max_val=200
  lit-hallu probe recipe=probe_smolvlm256m data.root=coco data.train=train2017 data.val=val2017
  lit-hallu probe model=llava15_7b data.root=coco probe.classes=[dog] head=head.safetensors
  lit-hallu probe model=smolvlm256m data.root=coco labels=none probe.analyses=[patching,knock_out,heads,patch_lens]

often set: probe.sites, probe.classes, probe.max_train, probe.captions, data.max_val, strategy, out.
  docs/settings.md has them all.
"""

from typing import TYPE_CHECKING

from lit_hallu.commands import cli
from lit_hallu.commands.config.settings import Settings

if TYPE_CHECKING:
    from lit_hallu.reporting.results import Results


def probe(*arguments: str) -> "Results":
    """Runs the command `probe`.

    Args:
        *arguments: The command's `key=value` arguments.
    """
    settings = Settings(arguments)

    from lit_hallu.commands.diagnosis import diagnose

    return diagnose(settings)


if __name__ == "__main__":
    cli.main(probe, __doc__)
