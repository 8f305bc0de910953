"""Which of AMBER's objects a description names, and whether they are there."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lit_hallu.errors import UserError
from lit_hallu.files import digest
from lit_hallu.objects.english.denial import denied
from lit_hallu.objects.english.figurative import figurative
from lit_hallu.objects.english.language import foreign_language
from lit_hallu.objects.english.markup import claiming_text
from lit_hallu.objects.english.tagging import parse, token_at
from lit_hallu.objects.english.words import look_up
from lit_hallu.objects.lexicon import Mention

# The authors take two words as one if spaCy's en_core_web_lg gives them a similarity above 0.8. Their vocabulary is
# closed, so that is a table: these are all such pairs of its 418 words in version 3.8.0.
SYNONYMS = (
    *("bicycle bike", "cash money", "motorbike motorcycle", "laptop notebook"),
    *("fridge refrigerator", "football soccer", "couch sofa", "bathtub tub"),
)
NEIGHBOURS = (
    *("broccoli cabbage", "cat dog", "boy girl", "blueberry strawberry"),
    *("bracelet earrings", "bracelet necklace", "earrings necklace"),
)
# The authors lemmatise with WordNet. It keeps `_OWN_LEMMAS`, and cuts `_LISTED_PLURALS` to words that AMBER lacks.
_OWN_LEMMAS = ("men", "people")
_LISTED_PLURALS = ("chopsticks", "earrings", "slippers", "sunglasses")


def nltk_nouns(text: str) -> list[tuple[int, int]]:
    """Where the authors' tagger finds nouns."""
    try:
        import nltk

        tokenizer, spans = nltk.NLTKWordTokenizer(), []
        for sentence in re.finditer(r"\S.*?(?:[.!?](?=\s)|\Z)", text.replace('"', " "), re.DOTALL):
            spans += [(sentence.start() + a, sentence.start() + b) for a, b in tokenizer.span_tokenize(sentence[0])]
        tags = nltk.pos_tag([text[start:end] for start, end in spans])
    except (ImportError, LookupError):
        raise UserError(
            "amber.tagger=nltk needs `pip install nltk` and `python -m nltk.downloader averaged_perceptron_tagger_eng`."
        ) from None
    return [span for span, (_, tag) in zip(spans, tags, strict=True) if tag.startswith("NN")]


@dataclass(frozen=True)
class AmberNouns:
    """What a description names."""

    mentions: list[Mention]  # the `name` of a true one is the annotated object that it stands for
    false: list[Mention]
    covered: int  # of the objects that are there
    lured: int  # of the absent ones that people might imagine


class Vocabulary:
    """Takes each object's other names, and the words that are never false. `read` judges a description.

    The `official` rule misses capitalised words, counts denied ones, and with `vectors` takes a cat for a dog.

    >>> words = {"dog": [], "cat": [], "bus": []}
    >>> for official in (False, True):
    ...     reading = Vocabulary(words, [], official).read("Dogs and a cat, but no bus.", ["dog"], [])
    ...     print([mention.word for mention in reading.false])
    ['cat']
    ['bus']
    """

    def __init__(
        self,
        names: Mapping[str, Sequence[str]],
        safe: Sequence[str],
        official: bool = False,
        vectors: bool = True,
        tagger: str = "ours",
    ) -> None:
        self.names, self.safe, self.official, self.tagger = names, frozenset(safe), official, tagger
        self.key = digest(names, sorted(safe))
        words = {*names, *(word for others in names.values() for word in others)}
        self._words = {word if official else word.lower(): word for word in words}
        pairs = (SYNONYMS + NEIGHBOURS * official) * vectors
        self._similar = {frozenset(pair.split()) for pair in pairs}

    def _nouns(self, text: str) -> Iterator[tuple[int, int]]:
        tokens = parse(text if self.official else claiming_text(text)[0])
        absent = set() if self.official else denied(tokens) | figurative(tokens)
        for index, token in enumerate(tokens):
            if token_at(tokens, index + 1).hyphenated:  # "snow-covered" is one word to the authors
                is_listed = text[token.start : tokens[index + 1].end].lower() in self._words
                if is_listed and index not in absent:
                    yield token.start, tokens[index + 1].end
                if is_listed or self.official:
                    continue
            if token.hyphenated and (self.official or text[tokens[index - 1].start : token.end].lower() in self._words):
                continue
            if token.tag == "NOUN" and index not in absent:
                yield token.start, token.end

    def _listed(self, written: str) -> str | None:
        singular = look_up(written).singular
        if not self.official:
            return self._words.get(written.lower()) or self._words.get(singular)
        if written != written.lower() or "-" in written or written in _OWN_LEMMAS:
            return self._words.get(written)
        return self._words.get(written[:-1] if written in _LISTED_PLURALS else singular or written)

    def _mentions(self, text: str) -> Iterator[Mention]:
        for start, end in nltk_nouns(text) if self.tagger == "nltk" else self._nouns(text):
            if word := self._listed(text[start:end]):
                yield Mention(start, end, word, word)

    def _object_of(self, word: str, objects: Sequence[str], similar: bool) -> int | None:
        """The index of the first object with this word. As in the authors' script, synonyms come before own names."""
        entries = [(other, at) for at, name in enumerate(objects) for other in self.names.get(name, ())]
        entries += [(name, at) for at, name in enumerate(objects)]
        fitting = (at for entry, at in entries if entry == word or (similar and {entry, word} in self._similar))
        return next(fitting, None)

    def read(self, text: str, truth: Sequence[str], lures: Sequence[str]) -> AmberNouns:
        mentions, false = [], []
        covered: set[int] = set()
        lured: set[int | None] = set()
        for mention in () if foreign_language(text) else self._mentions(text):
            if mention.word not in self.safe:
                listed, place = (self._object_of(mention.word, truth, similar) for similar in (False, True))
                if listed is None and (self.official or place is None):
                    lured |= {self._object_of(mention.word, lures, similar) for similar in (False, True)}
                if (place := place if listed is None else listed) is None:
                    false.append(mention)
                else:
                    covered.add(place)
                    mention = Mention(mention.start, mention.end, mention.word, truth[place])
            mentions.append(mention)
        return AmberNouns(mentions, false, len(covered), len(lured - {None}))
