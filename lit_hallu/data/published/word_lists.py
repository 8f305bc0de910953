"""The word lists that `lexicon=` can name: the built-in one, the published ones, and a user's file."""

from pathlib import Path

from lit_hallu.data.published.releases import CHAIR_WORDS, HALBENCH_WORDS
from lit_hallu.objects.lexicon import BUILTIN, Lexicon

PUBLISHED = ":published"
_RELEASED = {"standard": CHAIR_WORDS, "object_halbench": HALBENCH_WORDS}


def load_lexicon(name: str | Path, cache: Path) -> Lexicon:
    """The word list of that name or file. `NAME:published` reads it under the rule of the published CHAIR script."""
    listed = str(name).removesuffix(PUBLISHED)
    if listed in _RELEASED:
        return Lexicon.read(_RELEASED[listed].fetch(cache), rule="published")
    path = BUILTIN if listed == "builtin" else Path(listed).expanduser()
    return Lexicon.read(path, rule="published" if str(name).endswith(PUBLISHED) else "ours")
