"""Which mentions are of one object: "a coffee table" and "the table", "a person" and "the skier"."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from lit_hallu.objects.english.denial import DEFINITE
from lit_hallu.objects.english.tagging import text_at, token_at
from lit_hallu.objects.english.words import GRAMMAR, Token
from lit_hallu.objects.lexicon import builtin
from lit_hallu.objects.nouns import WORDS, kinds_of, opener_of, related, usual_name

_ANYONE = frozenset({"person", "figure"})
_CONTAINING = frozenset({"of", "with", "filled with", "full of"})
_REACH = 12  # tokens between two names of one object
_GUESS = "(?:most )?(?:likely|possibly|probably|perhaps|presumably|maybe|specifically)"
_IS = rf"(?:is|are|(?:appears?|seems?) to be|(?:could|might|may) be)(?: {_GUESS})?"
# What stands between two names of one object: "a shed or a barn", "a pond, possibly a lake", "a rider who is a child".
_APPOSITION = re.compile(rf"(?:, )?or(?: {_GUESS})?|[,(] {_GUESS}|(?:, )?(?:which|that|who) {_IS}|, (?:\w+ )?known as")
_PREDICATE = re.compile(rf"(?:itself |(?:on|in|at|to) the \w+ )?{_IS}")


@dataclass(eq=False)
class _Object:
    name: str
    plural: bool
    is_content: bool  # whether it fills the thing before it, as in "a glass of water"
    words: set[str] = field(default_factory=set)  # all that the text has called it, by their usual names
    kinds: set[str] = field(default_factory=set)

    def may_be_called(self, noun: str, plural: bool) -> bool:
        """Whether `noun` may mean this object: a wide word and a narrow one may, but not "man" and "woman"."""
        narrows = not self.is_content and all(noun in related("stands_for", each) for each in self.words)
        if narrows or related("stands_for", noun) & self.kinds:
            return True
        shared = (kinds_of(noun) | ({"person"} if noun in _ANYONE else set())) & self.kinds & set(builtin().classes)
        wide = shared | _ANYONE
        return bool(shared) and plural == self.plural and (noun in wide or self.words <= wide)


def _is_group(name: str) -> bool:
    return name in GRAMMAR["categories"] or bool(related("groups", usual_name(name)))


class Referents:
    """The objects of one text so far. `find` says which of them a mention is, and `add` records the mention."""

    def __init__(self, tokens: list[Token]) -> None:
        self.tokens = tokens
        self.kinds: set[str] = set()
        self._objects: list[_Object] = []  # the one named last comes first
        self._mentions: list[tuple[int, int, _Object]] = []  # a mention's first and last token, and its object

    def _text(self, start: int, stop: int) -> str:
        return " ".join(token.word.text for token in self.tokens[start : min(stop, start + _REACH)])

    def _renames_previous(self, name: str, first: int) -> bool:
        """Whether it renames the last mention, as in "The car is a sedan" but not in "a cat or a dog"."""
        if not self._mentions:
            return False
        start, end, previous = self._mentions[-1]
        opener = opener_of(self.tokens, first)
        article = text_at(self.tokens, opener)
        between = self._text(end + 1, opener + (article not in ("a", "an", "another", "some")))
        is_subject = token_at(self.tokens, opener_of(self.tokens, start) - 1).tag == "MARK"
        if not (_APPOSITION.fullmatch(between) or (is_subject and _PREDICATE.fullmatch(between))):
            return False
        old, new = (kinds.intersection(builtin().classes) for kinds in (previous.kinds, kinds_of(name)))
        return old == new or (not old and previous.name in _ANYONE) or not ((old and new) or "person" in old | new)

    def find(self, name: str, first: int, last: int) -> _Object | None:
        """The earlier object that these tokens refer to, if any."""
        noun, article = usual_name(name), text_at(self.tokens, opener_of(self.tokens, first))
        same = [each for each in self._objects if noun == usual_name(each.name)]
        if not same and self._renames_previous(name, first):
            return self._mentions[-1][2]
        if article not in ("a", "an", "another"):
            same += [each for each in self._objects if noun in (*each.words, usual_name(each.name.split()[-1]))]
        if article in DEFINITE:
            same += [each for each in self._objects if first < last and each.words <= kinds_of(name)]
            same += [each for each in self._objects if each.may_be_called(noun, self.tokens[last].word.plural)]
        return same[0] if same else None

    def add(self, known: _Object | None, name: str, first: int, last: int) -> None:
        is_content = bool(self._mentions) and self._text(self._mentions[-1][1] + 1, first) in _CONTAINING
        referent = known or _Object(name, self.tokens[last].word.plural, is_content)
        # The narrower name says more: "an animal, possibly a dog" is checked as a dog.
        is_narrower = _is_group(referent.name) or name.endswith(f" {referent.name}")
        if is_narrower and len(referent.words) == 1 and usual_name(name) not in referent.words:
            referent.name = name
        referent.words.add(usual_name(name))
        referent.kinds |= kinds_of(name)
        self.kinds |= referent.kinds
        self._objects = [referent, *(each for each in self._objects if each is not referent)]
        self._mentions.append((first, last, referent))

    def _sums_up(self, index: int) -> bool:
        """Whether a word for a group stands for things that the text names: "the furniture", "her equipment"."""
        first, _, referent = self._mentions[index]
        members = related("groups", usual_name(referent.name))
        opener = token_at(self.tokens, opener_of(self.tokens, first))
        points_back = index > 0 and (opener.word.text in DEFINITE or opener.tag == "POSS")
        return points_back and (bool(members & self.kinds) or referent.name in WORDS["summing_up"])

    def mentions(self) -> Iterator[tuple[int, int, str]]:
        """The first and last token of each mention, and its object's name."""
        is_listed: dict[_Object, bool] = {}
        for index, (first, last, referent) in enumerate(self._mentions):
            if referent not in is_listed:
                is_listed[referent] = not self._sums_up(index)
            if is_listed[referent]:
                yield first, last, referent.name
