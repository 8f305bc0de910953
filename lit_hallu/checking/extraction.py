"""Finding the objects that a caption names: from a word list, by their grammar, or by asking the model."""

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from lit_hallu.checking.bindable import Bindable
from lit_hallu.components import Count
from lit_hallu.data.published.word_lists import load_lexicon
from lit_hallu.errors import UserError
from lit_hallu.files import write_bytes
from lit_hallu.messages import Generator, Prompt
from lit_hallu.objects.english.language import foreign_language
from lit_hallu.objects.lexicon import Lexicon, Mention, singular
from lit_hallu.objects.open_vocabulary import find_objects
from lit_hallu.objects.replies import without_thinking

OTHER_LANGUAGES = (
    "Translate them, or give a word list in their language with extract.mode=predefined extract.lexicon=FILE."
)

log = logging.getLogger(__name__)

_REQUEST = "List the physical objects that this text names, as a JSON list of nouns.\nText: {}"
_EXAMPLES = {
    "A girl in a yellow raincoat feeds two ducks on a quiet morning.": ["girl", "raincoat", "duck"],
    "The mood is calm, and the colours are warm.": [],
    "On the shelf stand a lamp and several jars. The lamp is switched on.": ["shelf", "lamp", "jar"],
}
_HISTORY = tuple(turn for text, words in _EXAMPLES.items() for turn in (_REQUEST.format(text), json.dumps(words)))
_MAX_TOKENS = 128
_NOT_OBJECTS = {"", "image", "scene", "picture", "photo", "background", "foreground"}


@dataclass(frozen=True)
class Extraction:
    mentions: list[Mention]
    unparsed: bool = False


Finder = Callable[[Sequence[str]], list[Extraction]]


def parse_objects(reply: str) -> list[str] | None:
    """The first JSON list of strings in a reply. None, which is not "no objects", if there is none.

    >>> [parse_objects(reply) for reply in ('{"objects": ["Dogs", "image"]}', "[]", '["dog", "ca')]
    [['dog'], [], None]
    """
    for match in re.finditer(r"\[[^\[\]]*\]", reply):
        try:
            listed = json.loads(match.group())
        except json.JSONDecodeError:
            continue
        if all(isinstance(item, str) for item in listed):
            return [word for word in dict.fromkeys(map(singular, listed)) if word not in _NOT_OBJECTS]
    return None


def _listed(model: Generator, texts: Sequence[str]) -> list[list[Mention] | None]:
    """Where each text names the objects that the model lists. A list of objects that it never names is no answer."""
    replies = model.generate(
        [Prompt(None, _REQUEST.format(text), _HISTORY) for text in texts], _MAX_TOKENS, label="Extracting"
    )
    listed: list[list[Mention] | None] = []
    for text, reply in zip(texts, replies, strict=True):
        words = parse_objects(reply.text)
        if words:
            listed.append(Lexicon(dict.fromkeys(words, ())).mentions(text) or None)
        else:
            listed.append(None if words is None else [])
    return listed


@dataclass(frozen=True)
class Listed:
    """The predefined and the offline mode."""

    lexicon: Lexicon

    def __call__(self, texts: Sequence[str]) -> list[Extraction]:
        return [Extraction(self.lexicon.mentions(text)) for text in texts]


@dataclass(frozen=True)
class Online:
    """Where the model's reply cannot be parsed, the word list stands in, and the caption is marked."""

    model: Generator
    lexicon: Lexicon

    def __call__(self, texts: Sequence[str]) -> list[Extraction]:
        return [
            Extraction(self.lexicon.mentions(text), unparsed=True) if mentions is None else Extraction(mentions)
            for text, mentions in zip(texts, _listed(self.model, texts), strict=True)
        ]


def build_lexicon(model: Generator, captions: Sequence[str], size: int) -> tuple[Lexicon, int]:
    """The objects that the model finds most often in these captions, and how many replies could not be parsed."""
    listed = _listed(model, captions)
    counts = Counter(word for mentions in listed for word in sorted({mention.word for mention in mentions or ()}))
    if not counts:
        raise UserError(f"The model listed no object for any of {len(captions)} captions. Use extract.mode=predefined.")
    return Lexicon({word: () for word, _ in counts.most_common(size)}), listed.count(None)


def save_lexicon(lexicon: Lexicon, path: Path) -> None:
    write_bytes(path, "".join(f"{word}\n" for word in lexicon.classes).encode())


@dataclass(eq=False)
class Extractor(Bindable):
    """Once bound, it takes texts and returns the objects that each one names.

    | `mode` | objects come from |
    |---|---|
    | predefined | the word list `lexicon` |
    | open | the text's grammar, whatever the word |
    | offline | a list of at most `words` words, which the model builds from `captions` sample captions |
    | online | the model, asked about each text; `lexicon` stands in for a reply that cannot be parsed |

    The default is `open`, or `predefined` if a `lexicon` is given.
    """

    mode: Literal["predefined", "open", "offline", "online"] | None = None
    lexicon: str | None = None
    captions: Count = 2000
    words: Count = 1000

    def __post_init__(self) -> None:
        self.mode, self.lexicon = self.mode or ("predefined" if self.lexicon else "open"), self.lexicon or "builtin"
        self._built: Lexicon | None = None

    def setup(self) -> None:
        self._word_list = load_lexicon(str(self.lexicon), self.backbone.cache)

    def prepare(self, folder: Path, captions: Callable[[], list[str]]) -> None:
        """The offline mode builds its list, and saves it as `objects.txt`."""
        if self.mode == "offline":
            texts, path = captions()[: self.captions], folder / "objects.txt"
            built, unparsed = build_lexicon(self.backbone, texts, self.words)
            self._built = built
            self.backbone.ranks.first(lambda: save_lexicon(built, path))
            log.info(
                "Found %d objects in %d captions; %d replies were unparsed.", len(built.classes), len(texts), unparsed
            )
            log.info("To use this list again: extract.lexicon=%s", path)

    def __call__(self, texts: Sequence[str]) -> list[Extraction]:
        if self.mode == "open":
            # All the mentions of an object get one word, its singular, and so one confidence.
            return [Extraction([replace(each, word=each.name) for each in find_objects(text)]) for text in texts]
        model = self.backbone
        if self.mode == "online":
            return Online(model, self._word_list)(texts)
        if self.mode == "offline":  # unprepared, it has only these texts to learn from
            return Listed(self._built or build_lexicon(model, texts[: self.captions], self.words)[0])(texts)
        return Listed(self._word_list)(texts)

    def unknown_languages(self, texts: Sequence[str]) -> list[str | None]:
        """For each text, the code of its language if this mode cannot find objects in it. A model reads any."""
        if self.mode in ("offline", "online"):
            return [None] * len(texts)
        unknown = foreign_language if self.mode == "open" else self._word_list.unknown_language
        return [unknown(without_thinking(text)) for text in texts]

    def notes(self, metric_lexicon: str) -> list[str]:
        if self.mode == "predefined" and self.lexicon == metric_lexicon:
            return ["The decoder and the metric share a word list, which flatters the decoder. Try another lexicon=."]
        return []

    def describe(self) -> dict[str, Any]:
        return super().describe() | ({"word_list": self._word_list.key} if self._backbone else {})
