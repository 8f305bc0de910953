"""Caption images, greedily or with Self-Validation: the model checks the objects in its own captions.

usage: lit-hallu caption images=FILE|FOLDER|GLOB [decoder=NAME] [head=FILE] [key=value ...]

examples:
  lit-hallu caption images=photo.jpg decoder=filter_aggregate
  lit-hallu caption "images=holiday/**/*.jpg" decoder=best_of_n model=qwen25vl7b
  lit-hallu caption images=photos recipe=self_validation_llava15_7b

decoders: greedy, sample, best_of_n, filter_aggregate, vcd, vdd, deco, opera, cgd, halc, pai, m3id, icd, vista.
The default model is SmolVLM-256M.
often set: sample.n, verify.method, verify.threshold, extract.mode, caption.prompt, caption.max_new_tokens, out.
  docs/settings.md has them all.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from lit_hallu.commands import cli
from lit_hallu.commands.config.settings import Settings
from lit_hallu.errors import UserError
from lit_hallu.reporting.terminal import terminal_safe

if TYPE_CHECKING:
    from lit_hallu.commands.captioning import Captions
    from lit_hallu.messages import Reply


def caption(*arguments: str, show: "Callable[[Path, Reply], None]" = lambda *_: None) -> "Captions":
    """Captions the images, and returns each one's path and reply.

    Args:
        *arguments: `key=value` strings, as on the command line, such as `"images=photos"`.
        show: called with each image's path and reply as soon as it is finished.
    """
    settings = Settings(arguments)
    if not settings.peek("images"):
        raise UserError("Name the images with images=FILE, FOLDER or GLOB.")
    if not (settings.peek("model.name", str) or settings.peek("head")):
        settings = Settings(["model=smolvlm256m", *arguments])

    from lit_hallu.commands.captioning import caption_images

    return caption_images(settings, show)


def _print(path: Path, reply: "Reply") -> None:
    mark = " (unfiltered: nothing passed verification)" if reply.details.get("fallback") else ""
    print(terminal_safe(f"{path}{mark}\n{reply.text}\n"), flush=True)


def main(*arguments: str) -> "Captions":
    return caption(*arguments, show=_print)


if __name__ == "__main__":
    cli.main(main, __doc__)
