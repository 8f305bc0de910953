"""A word list that finds mentions of object classes in text, with their character offsets."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from lemminflect import getAllLemmas

from lit_hallu.errors import UserError
from lit_hallu.files import digest, read_text
from lit_hallu.objects import class_names, published
from lit_hallu.objects.english.denial import denied
from lit_hallu.objects.english.figurative import figurative
from lit_hallu.objects.english.language import foreign_language, is_english, likely_languages
from lit_hallu.objects.english.markup import claiming_text
from lit_hallu.objects.english.senses import names_object
from lit_hallu.objects.english.tagging import tagged
from lit_hallu.objects.english.words import Token, normalized, plurals, tokenize
from lit_hallu.objects.published import split_words

BUILTIN = Path(__file__).with_name("builtin.txt")
_TOKENIZERS = {"ours": tokenize, "published": published.tokenize}
_COMMENT = re.compile(r'^[\s"]*//.*|(?:^|(?<=[\s,"]))#.*')

Phrase = tuple[str, ...]
ListedWord = tuple[str, str]  # a word and its class


@dataclass(frozen=True)
class Mention:
    """A place in a text, `text[start:end]`, that names an object."""

    start: int
    end: int
    word: str  # the list's entry, such as "sofa"
    name: str  # its class, such as "couch"


def singular(phrase: str) -> str:
    """
    >>> [singular(phrase) for phrase in ("The Red Buses", "a knife", "skis")]
    ['red bus', 'knife', 'ski']
    """
    words = split_words(phrase)
    words = words[1:] if words[:1] in (("a",), ("an",), ("the",)) else words
    return " ".join([*words[:-1], getAllLemmas(words[-1], "NOUN").get("NOUN", words[-1:])[0]]) if words else ""


@cache
def builtin() -> "Lexicon":
    """The built-in word list, read once."""
    return Lexicon.read(BUILTIN)


class Lexicon:
    """A word list: object classes with their words. It finds where a text mentions them.

    Args:
        classes: each class's other words, by its name. English plurals are added.
        rule: under "ours", a denied object, a simile or a word in another sense is no mention. Under "published",
            every listed word counts, as in CHAIR's script.

    >>> [mention.name for mention in Lexicon.read(BUILTIN).mentions("Two **Buses**, a hot-dog, and no cat")]
    ['bus', 'hot dog']
    """

    def __init__(self, classes: Mapping[str, Sequence[str]], rule: str = "ours") -> None:
        if rule not in _TOKENIZERS:
            raise UserError(f"A word list's rule is 'ours' or 'published', not {rule!r}.")
        self.classes, self.rule = {name: tuple(words) for name, words in classes.items()}, rule
        words = {word: (word, name) for name, listed in self.classes.items() for word in listed}
        words |= {name: (name, name) for name in self.classes}
        exact: dict[Phrase, ListedWord | None] = dict.fromkeys(map(split_words, published.BLOCKED_PAIRS))
        exact |= {split_words(pair): words[head] for pair, head in published.PAIR_HEADS.items() if head in words}
        exact |= {self._phrase(word): entry for word, entry in words.items()}
        # The list is inflected and the text left as it is: a stemmer would make "glas" of "glass".
        entries = {self._phrase(form): (name, name) for name in self.classes for form in self._spellings(name)} | exact
        entries.pop((), None)
        inflected = {(*phrase[:-1], form): entry for phrase, entry in entries.items() for form in plurals(phrase[-1])}
        self._entries = inflected | entries
        self._longest = {phrase[0]: len(phrase) for phrase in sorted(self._entries, key=len)}

    def _phrase(self, words: str) -> Phrase:
        return tuple(token.word.text for token in _TOKENIZERS[self.rule](words))

    def _spellings(self, name: str) -> tuple[str, ...]:
        keeps_its_words = self.rule == "published" and name in builtin().classes
        return () if keeps_its_words else class_names.spellings(class_names.plain(name))

    @classmethod
    def read(cls, path: Path, rule: str = "ours") -> "Lexicon":
        """Reads a word list's file.

        Args:
            path: a file with a class on each line: its name and its other words, with commas between. `#` starts a
                comment.
            rule: as for the constructor. A copy of a published list is always read under the published rule.
        """
        classes: dict[str, list[str]] = {}
        for number, written in enumerate(read_text(path).splitlines(), 1):
            line = _COMMENT.sub("", written).strip()
            if re.search("[;\t\uff1b]", line):
                raise UserError(f"{path}, line {number}: separate the words with commas.")
            words = [word for entry in re.split("[,\uff0c\u3001]", line) if (word := normalized(entry))]
            if words and line != "sep=,":  # a hint for Excel
                classes.setdefault(words[0], []).extend(words[1:])
        if not classes:
            raise UserError(f"{path} holds no words.")
        return cls(classes, "published" if published.is_published_list(classes) else rule)

    @property
    def key(self) -> str:
        return digest(self.classes)

    @property
    def without_words(self) -> list[str]:
        """The classes that only their own name mentions."""
        return [name for name, words in self.classes.items() if not set(words) - {name}]

    @cached_property
    def _class_by_key(self) -> dict[str, str]:
        words = [(word, name) for name, listed in self.classes.items() for word in listed]
        owners = {re.sub("[ -]", "", word): name for word, name in words if not class_names.is_ambiguous(word)}
        return owners | {key: name for name in self.classes for key in class_names.keys(class_names.plain(name))}

    def name_of(self, category: str) -> str:
        """The class that a data set's category belongs to: "Sofas" is "couch", and "tvmonitor" is "tv"."""
        name = class_names.plain(category)
        if own := next((each for each in (category, name) if each in self.classes), None):
            return own
        owners = self._class_by_key
        spellings = [form.replace(" ", "") for form in class_names.spellings(name)]
        if owner := next((owners[form] for form in spellings if form in owners), None):
            return owner
        if listed := [each for each in map(self.name_of, class_names.alternatives(category)) if each in self.classes]:
            return listed[0]
        halves = ((spellings[0][:cut], spellings[0][cut:]) for cut in range(2, min(30, len(spellings[0]))))
        return next((owners[one] for one, other in halves if owners.get(one, 0) == owners.get(other)), name)

    def including(self, categories: Iterable[str]) -> "Lexicon":
        """The whole list, and a class for each of these categories that it lacks."""
        words = {self.name_of(category): class_names.alternatives(category) for category in categories}
        names = class_names.distinct(name for name in words if name not in self.classes)
        classes = dict.fromkeys(names, ()) | self.classes
        return Lexicon({name: (*own, *words.get(name, ())) for name, own in classes.items()}, self.rule)

    def covering(self, categories: Iterable[str], synonyms: Mapping[str, Sequence[str]] | None = None) -> "Lexicon":
        """The list for a data set. A class that it does not annotate is dropped, since its truth is unknown.

        Categories that the list takes for one class (car and van) stay apart, as the data set has them, and a kind
        of a class (van) does not get the words of the whole. `synonyms` are the data set's own words, by category.
        """
        words = {each: [*class_names.alternatives(each), *(synonyms or {}).get(each, ())] for each in categories}
        names = class_names.distinct(map(class_names.plain, words))
        several = {class_names.plain(each): class_names.alternatives(each) for each in words}
        owners = [(name, word, self.name_of(word)) for name in names for word in (*reversed(several[name]), name)]
        matched = {name: owner for name, word, owner in owners if self._is_whole_class(word, owner)}
        claims = Counter(matched.values())
        sole = {name: owner for name, owner in matched.items() if class_names.same(name, owner) or claims[owner] == 1}
        own = class_names.own_words(words, names)
        taken = {word for words in own.values() for word in words}
        classes = {name: own.get(name, ()) for name in names}
        for name, owner in sole.items():
            classes[name] += tuple(word for word in (owner, *self.classes[owner]) if word not in taken)
        return Lexicon(classes, self.rule)

    def _is_whole_class(self, name: str, owner: str) -> bool:
        if owner not in self.classes:
            return False
        is_kind = owner in builtin().classes and (self.rule == "published" or builtin().name_of(name) == owner)
        return class_names.same(name, owner) or class_names.is_synonym(name) or not is_kind

    @cached_property
    def _wider(self) -> dict[str, set[str]]:
        """For each class, those that it is a kind of: another class lists its name, or is named by its last words."""
        named = {key: name for name in self.classes for key in class_names.keys(name)}
        listing = {word.replace(" ", ""): name for name, words in self.classes.items() for word in words}
        wider = {}
        for name in self.classes:
            heads = [head for head in class_names.heads(name) if not class_names.is_ambiguous(head)]
            found = {named.get(key) for head in heads for key in class_names.keys(head)}
            if not class_names.is_ambiguous(name):
                found |= {listing.get(key) for key in class_names.keys(name)}
            wider[name] = {each for each in found if each and each != name}
        return wider

    def with_wider(self, names: Iterable[str]) -> set[str]:
        """These classes, and all that they are kinds of. Where a man is annotated, "person" is true.

        >>> sorted(Lexicon({"person": ["man"], "man": [], "helmet": [], "ski helmet": []}).with_wider(["man"]))
        ['man', 'person']
        """
        found = set(names)
        while more := {each for name in found for each in self._wider.get(name, ())} - found:
            found |= more
        return found

    def undecided_kinds(self, truth: Collection[str]) -> set[str]:
        """The classes that the truth leaves open. Where only "person" is annotated, "man" is neither true nor false."""
        vague = set(truth).difference(*(self._wider.get(name, ()) for name in truth))
        return {name for name, wider in self._wider.items() if wider & vague and name not in truth}

    @cached_property
    def _languages(self) -> set[str]:
        """The languages besides English in which at least half of the classes have a word."""
        english = {word for name, words in builtin().classes.items() for word in (name, *words)}
        foreign = [
            [word for word in {name, *words} - english if not all(is_english(each.word) for each in tokenize(word))]
            for name, words in self.classes.items()
        ]
        enough = foreign and 2 * sum(map(bool, foreign)) >= len(foreign)
        return likely_languages(sorted(word for words in foreign for word in words)) if enough else set()

    def unknown_language(self, text: str) -> str | None:
        """The code of the text's language, if this list has no words in it and so would find nothing."""
        language = foreign_language(text)
        return None if language is None or language in self._languages else language

    def _matches(self, tokens: list[Token]) -> Iterator[tuple[int, int, ListedWord]]:
        """The first and last token of each entry, the longest first. None runs across punctuation or lines."""
        words = [token.word.text for token in tokens]
        free = 0
        for first in (index for index, word in enumerate(words) if word in self._longest):
            for end in range(min(first + self._longest[words[first]], len(words)), first, -1):
                phrase = tuple(words[first:end])
                if first >= free and phrase in self._entries and all(each.joined for each in tokens[first + 1 : end]):
                    free = end
                    if entry := self._entries[phrase]:
                        yield first, end - 1, entry

    def mentions(self, text: str) -> list[Mention]:
        """Every mention of a class in `text`, from left to right."""
        tokens = tokenize(claiming_text(text)[0]) if self.rule == "ours" else published.tokenize(text)
        matches = list(self._matches(tokens))
        if any(word == "toilet" for _, _, (word, _) in matches):  # then a seat is the toilet's
            matches = [match for match in matches if match[2][0] != "seat"]
        if matches and self.rule == "ours":
            absent = denied(tagged(tokens)) | figurative(tokens)
            listed = {index for first, last, _ in matches for index in range(first, last + 1)}
            matches = [each for each in matches if each[1] not in absent and names_object(tokens, *each[:2], listed)]
        return [Mention(tokens[first].start, tokens[last].end, *entry) for first, last, entry in matches]

    def first_mentions(self, text: str) -> list[Mention]:
        firsts: dict[str, Mention] = {}
        for mention in self.mentions(text):
            firsts.setdefault(mention.name, mention)
        return list(firsts.values())

    def named(self, texts: Iterable[str]) -> set[str]:
        return {mention.name for text in texts for mention in self.mentions(text)}
