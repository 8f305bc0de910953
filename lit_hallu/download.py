"""Download all that a run can need, so that it then works without a network.

usage: lit-hallu download [recipe=NAME|FILE] [key=value ...]

examples:
  lit-hallu download recipe=obliviate_qwen2vl7b cache=/scratch/lit_hallu
  lit-hallu download recipe=self_validation_llava15_7b
  lit-hallu download recipe=check_smolvlm

Give it the arguments of the run. It fetches the models, annotations, instructions, word lists, benchmarks and every
photo that the run can come to. It needs no GPU. The run must see the same cache= and $HF_HOME.

The same command continues a stopped download.
"""

from typing import TYPE_CHECKING

from lit_hallu.commands import cli
from lit_hallu.commands.config.settings import Settings

if TYPE_CHECKING:
    from lit_hallu.commands.downloading import Downloaded


def download(*arguments: str) -> "Downloaded":
    """Downloads what the run with these arguments can need, and returns where it lies.

    Args:
        *arguments: `key=value` strings, as on the command line, such as `"recipe=check_smolvlm"`.
    """
    settings = Settings(arguments)

    from lit_hallu.commands import downloading

    return downloading.download_all(settings)


if __name__ == "__main__":
    cli.main(download, __doc__)
