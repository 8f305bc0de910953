"""A shallow parse of the English of captions: each sentence as a tree of phrases.

The tree serves two ends. A claim is read off a phrase and the noun that it describes. And a phrase can be taken out
again, because each one lists the parts that it `needs`, and the `extras` that it can do without.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

from lit_hallu.claims import vocabulary
from lit_hallu.objects.english.denial import DEFINITE
from lit_hallu.objects.english.tagging import parse, token_at
from lit_hallu.objects.english.words import GRAMMAR, Token
from lit_hallu.objects.nouns import WORDS
from lit_hallu.objects.spans import units

Role = Literal["list", "clause", "noun", "number", "adjective", "be", "verb", "preposition", "link", "quote", "comment"]

_MOST_TOKENS = 150  # of a sentence that is parsed as one; it bounds the depth of the tree
_BE = frozenset({"am", "is", "are", "was", "were", "be", "been", "being", "'s", "'re"})
_HAVE = frozenset({"has", "have", "had", "having"})
_PLAIN_COLOURS = GRAMMAR["colours"] - {"orange"}
OWNING = frozenset({"his", "her", "its", "their"})
_LINKS = ("MARK", "CONJ", "LINK")
_CLOSING_QUOTES = {'"': '"', "\u201c": "\u201d"}


@dataclass(eq=False)
class Phrase:
    """`words` are those that give it its meaning: a noun without its adjectives, a verb, a preposition.

    A `list` has its items as `extras`, and lasts while one of them does. A `link` only holds its parts together.
    """

    role: Role
    start: int
    end: int
    words: Sequence[Token] = ()
    needs: list["Phrase"] = field(default_factory=list)
    extras: list["Phrase"] = field(default_factory=list)
    opener: str = ""  # a noun's determiner, or "," before a phrase that a comma sets off
    negated: bool = False

    @property
    def text(self) -> str:
        return " ".join(token.word.text for token in self.words)

    @property
    def parts(self) -> list["Phrase"]:
        return sorted([*self.needs, *self.extras], key=lambda part: part.start)

    @property
    def items(self) -> list["Phrase"]:
        """The members of a list, or else the phrase itself."""
        return [item for part in self.extras for item in part.items] if self.role == "list" else [self]

    def walk(self) -> Iterator["Phrase"]:
        yield self
        for part in self.parts:
            yield from part.walk()


def _join_hyphenated(tokens: list[Token]) -> list[Token]:
    """One token for "snow-covered" or "t-shirt"."""
    joined: list[Token] = []
    for index, token in enumerate(tokens):
        if not (token.hyphenated and joined):
            joined.append(token)
            continue
        first, word, after = joined.pop(), token.word, token_at(tokens, index + 1)
        before_noun = after.joined and after.tag == "NOUN" and not word.plural and word.text != "shirt"
        describes = before_noun or word.form in ("ed", "ing") or word.text in vocabulary.COLOURS or not word.singular
        prefix = f"{first.word.text}-"
        whole = replace(word, text=prefix + word.text, singular=prefix + word.singular, closed=None, verb="", form="")
        joined.append(Token(first.start, token.end, whole, first.joined, tag="ADJ" if describes else "NOUN"))
    return joined


def _retag(tokens: list[Token]) -> None:
    """Mend the tags that matter to a detail, and not to the tagger's own work, which is finding nouns."""
    for index, token in enumerate(tokens):
        before, after, text = token_at(tokens, index - 1), token_at(tokens, index + 1), token.word.text
        if token.word.form == "ing" and token.tag in ("ADJ", "NOUN") and after.tag == "DET" and before.tag == "ADJ":
            before.tag, token.tag = "NOUN", "VERB"  # "on the left wearing a hat"
        elif text == "metallic":
            token.tag = "ADJ"
        elif (text, after.word.text) == ("far", "from"):
            token.tag = "PREP"
        elif (text, after.word.text) == ("close", "together"):
            token.tag = "ADV"
        elif (before.word.text, text, after.word.text) == ("side", "by", "side"):
            before.tag = token.tag = after.tag = "ADV"


def is_colour(token: Token) -> bool:
    return token.word.text.rpartition("-")[2] in vocabulary.COLOURS


def _describes(token: Token) -> bool:
    """Whether the word can be an adjective before a noun."""
    word = token.word
    if word.text in vocabulary.NAMING:
        return False
    if token.tag == "NOUN":
        person = word.text in GRAMMAR["people"]
        return not (word.plural or person) and (word.adjective or is_colour(token) or word.text in vocabulary.MATERIALS)
    return token.tag == "ADJ" or (token.tag == "VERB" and word.form in ("ed", "ing"))


def _is_finite(token: Token) -> bool:
    if token.tag == "VERB":
        return token.word.form in ("base", "s")
    return token.tag in ("AUX", "MODAL") and token.word.text not in ("being", "having")


def _is_adverb(token: Token) -> bool:
    is_degree = token.word.text in ("more", "most")
    return (token.tag == "ADV" or is_degree) and token.word.text not in vocabulary.PLACE_ADVERBS


class _Parser:
    """Recursive descent over one sentence. Each method returns the phrase that starts here, or None and stays."""

    def __init__(self, tokens: list[Token]) -> None:
        self.tokens, self.at = tokens, 0

    def peek(self, ahead: int = 0) -> Token:
        return token_at(self.tokens, self.at + ahead)

    def skip(self, *texts: str) -> bool:
        found = self.peek().word.text in texts
        self.at += found
        return found

    def take(self, wanted: Callable[[Token], bool]) -> list[Token]:
        first = self.at
        while self.at < len(self.tokens) and wanted(self.peek()):
            self.at += 1
        return self.tokens[first : self.at]

    def since(self, first: int, role: Role, words: Sequence[Token] = (), *needs: Phrase | None) -> Phrase:
        """The phrase from the token `first` to here."""
        needed = [part for part in needs if part]
        return Phrase(role, self.tokens[first].start, self.peek(-1).end, words, needed)

    def back_to(self, first: int) -> Phrase | None:
        """What a method returns if its phrase does not start at `first` after all."""
        self.at = first
        return None

    def list_of(self, items: list[Phrase]) -> Phrase:
        return items[0] if len(items) == 1 else Phrase("list", items[0].start, items[-1].end, extras=items)

    def listed(
        self, item: Callable[[], Phrase | None], of_subjects: bool = False, commas: bool = True, articles: bool = True
    ) -> Phrase | None:
        """Items between commas, "and" and "or". The list ends where another clause starts.

        Without `articles` it also ends at a comma before an article, as in "a bowl of rice, a cup".
        """
        if not (first := item()):
            return None
        items = [first]
        while True:
            mark = self.at
            comma, conjunction = commas and self.skip(","), self.skip("and", "or", "&", "but")
            opens_phrase = self.peek().tag in ("VERB", "PREP", "ADV") or self.peek(1).word.text == "with"
            goes_on = conjunction or (comma and not opens_phrase)
            goes_on &= articles or not (comma and self.peek().tag == "DET")
            goes_on &= items[-1].text not in vocabulary.LAYERS  # "a man in the foreground and a dog behind him"
            if not (goes_on and (of_subjects or not self.starts_clause()) and (following := item())):
                self.at = mark
                return self.list_of(items)
            items.append(following)

    def at_side(self) -> bool:
        """Whether "left of" or "right of" follows as a preposition, and not as a noun."""
        return self.peek().word.text in ("left", "right") and self.peek(1).word.text == "of"

    def starts_clause(self) -> bool:
        """Whether a subject and its verb follow."""
        if self.peek().tag not in ("DET", "NUM", "NOUN", "ADJ", "PRON"):
            return False
        for before, token in zip(self.tokens[self.at :], self.tokens[self.at + 1 :], strict=False):
            if _is_finite(token):
                return before.tag in ("NOUN", "PRON", "ADV", "DET", "NUM")
            if token.tag in ("MARK", "LINK", "CONJ", "VERB") or token.word.text in ("to", "with"):
                break
        return False

    def content_words(self, opened: bool) -> list[Token]:
        """Adjectives and nouns, with the commas and conjunctions between the adjectives."""
        first = self.at
        while True:
            ahead, before = 0, self.peek(-1)
            after_noun = self.at > first and not _describes(before)
            if self.at > first and not after_noun:
                ahead += self.peek().word.text == ","
                ahead += self.peek(ahead).tag == "CONJ"
            linked = ahead > 0
            while _is_adverb(self.peek(ahead)) and self.peek(ahead).word.text not in vocabulary.GUESSES:
                ahead += 1
            token, after = self.peek(ahead), self.peek(ahead + 1)
            if token.tag == "VERB":
                before_noun = after.tag in ("NOUN", "ADJ") and (opened or self.at == first or token.word.form == "ed")
                fits = _describes(token) and before_noun and not after_noun and (linked or before.tag != "NOUN")
            elif after_noun:
                fits = (
                    token.tag == "NOUN" and token.joined and not ahead and token.word.text not in WORDS["after_nouns"]
                )
            else:
                fits = _describes(token) if ahead else token.tag in ("NOUN", "ADJ")
            if not fits:
                return self.tokens[first : self.at]
            self.at += ahead + 1

    def adjectives(self, tokens: list[Token]) -> Phrase:
        """Each adjective with its adverbs. "Dark red and white" and "stainless steel" are one adjective each."""
        groups: list[list[Token]] = []
        waiting: list[Token] = []
        for token in tokens:
            if not _describes(token):
                waiting.append(token)
                continue
            last = groups[-1][-1] if groups else None
            one_colour = last and is_colour(last) and is_colour(token)
            one_material = last and not waiting and {last.word.text, token.word.text} <= vocabulary.MATERIALS
            if one_colour or one_material or [each.word.text for each in waiting] == ["or"]:
                groups[-1] += [*waiting, token]
            else:
                groups.append([*filter(_is_adverb, waiting), token])
            waiting = []
        return self.list_of([Phrase("adjective", group[0].start, group[-1].end, group) for group in groups])

    def quote(self) -> Phrase | None:
        first, closing = self.at, _CLOSING_QUOTES.get(self.peek().word.text)
        if not closing:
            return None
        self.at += 1
        words = self.take(lambda token: token.word.text != closing)
        if not words or not (self.skip(closing) or self.peek(-1).tag == "MARK"):
            return self.back_to(first)
        return self.since(first, "quote", words)

    def bare_noun(self) -> Phrase | None:
        """A pronoun, or a noun with what stands before it."""
        first = self.at
        stands_alone = self.peek().tag in ("DET", "NUM") and self.peek(1).tag in ("AUX", "PREP", "VERB", "MODAL")
        if self.peek().tag == "PRON" or (stands_alone and self.peek(2).tag not in ("NOUN", "ADJ")):
            self.at += 1
            return self.since(first, "noun", [self.peek(-1)])
        if [self.peek(ahead).word.text for ahead in range(4)] == ["what", "appears", "to", "be"]:
            self.at += 4
        elif [self.peek(ahead).word.text for ahead in range(3)] == ["what", "looks", "like"]:
            self.at += 3
        self.skip("only", "exactly", "just")
        openers = self.take(lambda token: token.tag in ("DET", "NUM") or token.word.text == "no")
        words = self.content_words(opened=True)
        if openers and not words and self.peek().tag in ("AUX", "MODAL"):  # "the other is"
            return self.since(first, "noun", openers[-1:])
        if not words or words[-1].tag == "VERB":
            return self.back_to(first)
        head = len(words) - 1
        if all(is_colour(word) or word.tag != "NOUN" for word in words) and words[-1].word.text in _PLAIN_COLOURS:
            return self.since(first, "adjective", words)  # "is a deep blue", "painted in red"
        while head and words[head - 1].tag in ("NOUN", "ADJ") and not _describes(words[head - 1]):
            head -= 1
        if head and f"{words[head - 1].word.text} {words[-1].word.singular}" in WORDS["compounds"]:
            head -= 1
        noun = self.since(first, "noun", words[head:])
        noun.opener = openers[0].word.text if openers else ""
        noun.extras = [Phrase("number", each.start, each.end, [each]) for each in openers if each.tag == "NUM"]
        if any(map(_describes, words[:head])):
            # "Has a colour" and "has a roof" say nothing without their adjectives.
            is_part = words[-1].word.singular in vocabulary.PARTS and noun.opener in ("a", "an", "")
            is_property = words[-1].word.singular in vocabulary.PROPERTIES
            is_property |= words[-1].word.singular in vocabulary.GENERIC and noun.opener in ("a", "an", "")
            (noun.needs if is_part or is_property else noun.extras).append(self.adjectives(words[:head]))
        return noun

    def noun(self, is_subject: bool = False) -> Phrase | None:
        """A noun with its owner and all that describes it. It needs its owner: "the dog's tail", "a slice of cake"."""
        before, opener = self.peek(-1), self.peek().word.text
        follows_with = before.word.text in ("with", *_HAVE) or (before.tag == "CONJ" and opener in OWNING)
        words = [token.word.text for token in self.tokens[: self.at]]
        is_aside = (",", "with") in pairwise(words) and (before.tag == "CONJ" or words[-1] in ("with", "of", ","))
        if not (noun := self.bare_noun()):
            return self.quote()
        while self.peek().tag == "POSS":
            self.at += 1
            if not (owned := self.bare_noun()):
                break
            owned.start, owned.opener = noun.start, "the"
            owned.needs.append(noun)
            noun = owned
        self.skip("itself", "themselves")
        mark = self.at
        if self.skip("of"):
            if whole := self.noun(is_subject) if is_subject else self.listed(self.noun, articles=False):
                noun.needs.append(self.since(mark, "preposition", [self.tokens[mark]], whole))
            else:
                self.at = mark
        attached = self.attachments(after_commas=is_subject)
        # "with its head tilted", ", with a man sitting"
        is_small_clause = not is_subject and (is_aside or (follows_with and noun.opener in DEFINITE))
        needed = is_small_clause or noun.words[-1].word.singular in vocabulary.IDIOMS | {"focus"}
        noun.needs += attached[:needed]
        noun.extras += attached[needed:]
        noun.end = self.peek(-1).end
        return noun

    def preposition(self) -> Phrase | None:
        first = self.at
        self.take(_is_adverb)
        words = self.take(
            lambda token: token.tag == "PREP" or token.word.text in ("close", "without") or self.at_side()
        )
        if words and self.peek().tag == "VERB" and self.peek(1).tag != "NOUN":
            target = self.verb()  # "to hit the ball", "of catching a pitch"
        else:
            target = self.listed(self.noun) if words else None
        return self.since(first, "preposition", words, target) if target else self.back_to(first)

    def verb(self) -> Phrase | None:
        """A verb with its objects and places."""
        first = self.at
        self.take(_is_adverb)
        token = self.peek()
        if (token.tag != "VERB" and token.word.text not in _HAVE) or self.at_side():
            return self.back_to(first)
        if token.word.verb in vocabulary.COMMENTING_VERBS or token.word.text == "used":
            self.at = first
            return self.comment()
        self.at += 1
        words = [token, *self.take(lambda each: each.tag == "ADV" and each.word.text not in vocabulary.GUESSES)]
        if self.peek().tag == "PREP" and self.peek(1).tag in ("MARK", "CONJ"):  # "is sitting down"
            words.append(self.peek())
            self.at += 1
        target = None if self.peek().word.text == "close" or self.at_side() else self.listed(self.adjective_or_noun)
        if target:
            return self.since(first, "verb", words, target)
        lemma, place = token.word.verb, self.peek().word.text in vocabulary.PLACES - {"by"}
        alone = token.word.form != "ed" or lemma in vocabulary.POSTURES
        if not (place and alone) or lemma in vocabulary.PREPOSITIONAL_VERBS | vocabulary.EMPTY_VERBS:
            target = self.preposition()
        verb = self.since(first, "verb", words, target)
        if places := self.attachments():
            if not (target or _is_finite(token)):  # without "sitting", "is sitting on a bench" still stands
                return self.list_of([verb, *places])
            verb.extras, verb.end = places, places[-1].end
        return verb

    def adjective_or_noun(self) -> Phrase | None:
        """What follows a verb: "is red", "is a bus"."""
        first = self.at
        if self.peek().word.text in vocabulary.PLACE_ADVERBS:
            self.at += 1
            return self.since(first, "adjective", [self.peek(-1)])
        words = self.content_words(opened=False)
        follows_be = token_at(self.tokens, first - 1).tag != "VERB"
        if not (words and _describes(words[-1]) and (follows_be or words[-1].tag == "ADJ")):
            self.at = first
            return self.noun()
        adjectives = self.adjectives(words)
        last = adjectives.items[-1]
        if self.peek().word.text == "in" and self.peek(1).word.singular in vocabulary.PROPERTIES:  # "red in colour"
            self.at += 2
        elif self.peek().word.text in ("of", "to"):  # "ready to jump"
            last.needs = self.attachments()
        else:
            last.extras = self.attachments()
        last.end = adjectives.end = self.peek(-1).end
        return adjectives

    def complement(self) -> Phrase | None:
        return self.participle() or self.preposition() or self.adjective_or_noun()

    def predicate(self) -> Phrase | None:
        """A finite verb with all that follows it. "Is", "can be" and "appears to be" are all `be`."""
        first = self.at
        helping = self.take(
            lambda token: (
                (token.tag in ("AUX", "MODAL") and token.word.text not in _HAVE)
                or (token.tag == "NEG" and token.word.text != "no")
                or token.word.text in ("all", "also", "both", "still", *vocabulary.GUESSES)
                or (token.tag == "VERB" and token.word.verb in ("appear", "seem", "remain"))
                or (token.word.text == "to" and self.peek(1).word.text in _BE | _HAVE)
                or (token.word.text in _HAVE and self.peek(1).word.text == "been")
            )
        )
        if self.peek().word.text in vocabulary.COMMENTING_ADVERBS and helping:
            self.at = first
            return self.comment()
        is_be = any(token.word.text in _BE or token.tag == "VERB" for token in helping)
        if is_be and self.peek().word.text not in _HAVE:
            rest = self.listed(self.complement)
        else:
            rest = self.verb() if helping or _is_finite(self.peek()) else None
        if not rest:
            return self.back_to(first)
        predicate = self.since(first, "be", helping, rest)
        predicate.negated = any(token.tag == "NEG" for token in helping)
        return predicate

    def comment(self) -> Phrase:
        """Words that claim nothing, or that the parser cannot read, up to the next clause."""
        first = self.at
        self.at += 1
        while self.at < len(self.tokens):
            if self.peek().word.text in (";", ":") or (self.peek().word.text == "," and self.peek(1).tag != "ADJ"):
                lists_nouns = self.peek(2).word.text in (",", "") or self.peek(3).word.text in (",", "")
                if not lists_nouns:
                    break
            self.at += 1
        return self.since(first, "comment")

    def attachment(self, after_comma: bool) -> Phrase | None:
        """One phrase that describes what stands before it."""
        first, text = self.at, self.peek().word.text
        if text in ("which", "who", "that"):
            self.at += 1
            if predicates := self.listed(self.predicate, commas=False):
                return self.since(first, "link", (), predicates)
            self.at = first
        if text in vocabulary.GUESSES | vocabulary.COMMENTING_ADVERBS or text in ("as", "for", "because", "that"):
            return self.comment()
        if text == "such" and self.peek(1).word.text == "as":
            self.at += 1
            return (
                replace(found, start=self.tokens[first].start) if (found := self.preposition()) else self.back_to(first)
            )
        if _is_finite(self.peek()):
            return None
        if text == "being":
            return self.predicate()
        if text == "close" or self.at_side():
            return self.preposition()
        if self.peek().tag == "ADJ" or text in vocabulary.PLACE_ADVERBS or text in WORDS["after_nouns"]:
            return self.adjective_or_noun()
        return (
            self.preposition() or self.quote() or (self.listed(self.participle) if after_comma else self.participle())
        )

    def participle(self) -> Phrase | None:
        return None if _is_finite(self.peek()) else self.verb()

    def attachments(self, after_commas: bool = False) -> list[Phrase]:
        """After a comma, only "which" and "who" go with the nearest noun. The rest goes with the clause."""
        found: list[Phrase] = []
        while True:
            first = self.at
            comma = (after_commas or self.peek(1).word.text in ("which", "who")) and self.skip(",")
            if not (part := self.attachment(comma)):
                self.at = first
                return found
            if comma:
                part = Phrase("link", self.tokens[first].start, part.end, needs=[part], opener=",")
            found.append(part)

    def clause(self) -> Phrase | None:
        """A subject and its predicates, which a caption may lack: "A dog on a bench"."""
        first = self.at
        self.take(_is_adverb)
        if self.at > first:
            self.skip(",")
        fronted, mark = [], self.at
        if self.peek().tag == "PREP":
            words = self.take(lambda token: token.tag == "PREP")
            if place := self.noun():
                self.skip(",")
                fronted.append(self.since(mark, "preposition", words, place))
        subject = self.listed(lambda: self.noun(is_subject=True), of_subjects=True)
        if self.peek().word.text == "," and _is_finite(self.peek(1)):
            self.at += 1
        predicates = self.listed(self.predicate)
        if not (subject or (fronted and predicates)):
            return self.back_to(first)
        trailing = self.attachments(after_commas=True)
        clause = self.since(first, "clause", (), subject, predicates)
        clause.extras = fronted + trailing
        return clause

    def sentence(self) -> Phrase | None:
        """Its clauses. What is no whole clause depends on the one before, and a label goes with what follows it."""
        clauses: list[Phrase] = []
        while True:
            links = self.take(lambda token: token.tag in _LINKS and token.word.text not in _CLOSING_QUOTES)
            if self.at == len(self.tokens):
                return self.list_of(clauses) if clauses else None
            found = self.clause() or self.predicate() or self.complement() or self.comment()
            is_whole = links and found.role == "clause" and len(found.needs) == 2
            if clauses and ":" in [token.word.text for token in links]:
                clauses[-1] = Phrase("link", clauses[-1].start, found.end, needs=[clauses[-1], found])
            elif clauses and not is_whole:
                rest = Phrase("link", (links[0] if links else found).start, found.end, needs=[found])
                clauses[-1] = Phrase("link", clauses[-1].start, rest.end, needs=[clauses[-1]], extras=[rest])
            else:
                clauses.append(found)


def parse_sentences(text: str) -> list[Phrase]:
    """The tree of each sentence, without its closing mark or a list's number.

    >>> (clause,) = parse_sentences("A red bus is parked.")
    >>> [(part.role, part.text) for part in clause.walk()][1:]
    [('noun', 'bus'), ('adjective', 'red'), ('be', 'is'), ('verb', 'parked')]
    """
    sentences = []
    for start, end in units(text, "sentence"):
        tokens = [replace(each, start=start + each.start, end=start + each.end) for each in parse(text[start:end])]
        tokens = _join_hyphenated(tokens)
        _retag(tokens)
        if len(tokens) > 2 and tokens[0].word.text.isdigit() and tokens[1].word.text in (".", ")"):
            tokens = tokens[2:]
        while tokens and tokens[-1].tag == "MARK" and tokens[-1].word.text not in '")\u201d':
            tokens.pop()
        for first in range(0, len(tokens), _MOST_TOKENS):
            if sentence := _Parser(tokens[first : first + _MOST_TOKENS]).sentence():
                sentences.append(sentence)
    return sentences
