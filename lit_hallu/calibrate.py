"""Choose the verifier, its weights and its threshold for a model, from labels, annotations or photos alone.

usage: lit-hallu calibrate model=NAME|model.name=ID labels=FILE|data.root=DIR|images=DIR [key=value ...]

examples:
  lit-hallu calibrate model=qwen25vl7b data.root=coco data.max_train=200 out=calibration
  lit-hallu calibrate model=qwen25vl7b labels=labels.jsonl images=photos verify.method=checker out=calibration
  lit-hallu calibrate model=qwen25vl7b images=photos out=calibration
  lit-hallu caption recipe=calibration/calibrated.yaml images=photos decoder=filter_aggregate

often set: verify.compare (the verifiers to choose from), verify.method (just this one), verify.keep_true (the share
  of true claims to keep), head.
"""

from typing import TYPE_CHECKING

from lit_hallu.commands import cli
from lit_hallu.commands.config.settings import Settings

if TYPE_CHECKING:
    from lit_hallu.reporting.results import Results


def calibrate(*arguments: str) -> "Results":
    """Fits a verifier, writes a recipe that uses it, and returns its scores.

    Args:
        *arguments: `key=value` strings, as on the command line, such as `"data.root=coco"`.
    """
    settings = Settings(arguments)

    from lit_hallu.commands.calibration import fit_verifier

    return fit_verifier(settings)


if __name__ == "__main__":
    cli.main(calibrate, __doc__)
