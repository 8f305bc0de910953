"""The claims that a text's phrases make about its nouns: colours, counts, positions, actions, attributes and text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lemminflect import getInflection

from lit_hallu.claims import vocabulary
from lit_hallu.claims.claim import Claim, Span
from lit_hallu.claims.phrases import OWNING, Phrase, is_colour, parse_sentences
from lit_hallu.claims.wording import article_for, is_there, there_is
from lit_hallu.objects.english.denial import denied
from lit_hallu.objects.english.figurative import figurative
from lit_hallu.objects.english.markup import claiming_text
from lit_hallu.objects.english.tagging import parse
from lit_hallu.objects.nouns import is_thing, kinds_of

_PRONOUNS = {"he": "person", "she": "person", "him": "person", "his": "person", "her": "person"}
_PRONOUNS |= {"they": "many", "them": "many", "their": "many", "it": "thing", "its": "thing"}
_VAGUE = vocabulary.PROPERTIES | vocabulary.IDIOMS | vocabulary.ABSTRACT


@dataclass(frozen=True)
class Subject:
    """What a detail is about. `name` follows "the" in a statement, and `phrase` is where the text names it."""

    name: str
    phrase: Phrase | None = None
    plural: bool = False
    is_person: bool = False

    @property
    def spans(self) -> tuple[Span, ...]:
        return ((self.phrase.words[0].start, self.phrase.words[-1].end),) if self.phrase else ()


SCENE = Subject("scene")


def _head(noun: Phrase) -> str:
    word = noun.words[-1].word
    return word.singular or word.text


def _after_of(noun: Phrase) -> list[Phrase]:
    return [item for part in noun.needs if part.text == "of" for item in part.needs[0].items]


def _nouns(phrase: Phrase) -> list[Phrase]:
    """The nouns that a phrase lists. Those of "a group of horses" are the horses."""
    nouns = []
    for item in phrase.items:
        if item.role == "noun":
            members = _after_of(item) if _head(item) in vocabulary.AMOUNTS or item.words[0].word.closed else []
            nouns += [noun for member in members for noun in _nouns(member)] or [item]
    return nouns


class Reading:
    """A text's `sentences`, with its `details`: each claim, and the phrase without which the text would not make it.

    `referents` has the subject that each pronoun, or each noun after "his" or "its", points back to.
    """

    def __init__(self, text: str, topic: Subject | None = None) -> None:
        self.text, claiming = text, claiming_text(text)[0]
        self.sentences = parse_sentences(claiming)
        self.details: list[tuple[Claim, Phrase]] = []
        self.referents: dict[Phrase, Subject] = {}
        self._renaming: set[Phrase] = set()  # nouns after "is", whose adjectives describe the subject
        self._owners: dict[Phrase, Subject] = {}  # of the nouns after "has", "with" or "wearing"
        self._topics = [topic] if topic else []
        self._cut_off_at = len(text.rstrip()) if len(self.sentences) > 2 else None  # a token limit ended it mid-phrase
        tokens = parse(claiming)
        self._denied = {tokens[index].end for index in denied(tokens) if index < len(tokens)}
        self._figurative = {tokens[index].end for index in figurative(tokens) if index < len(tokens)}
        for sentence in self.sentences:
            if not text.startswith("?", sentence.end):
                self._read(sentence, self._topics[-1] if self._topics else SCENE)

    def _add(self, kind: str, phrase: Phrase, span: Span, statement: str, question: str, **fields: object) -> None:
        if span[1] == self._cut_off_at:
            return
        word, sentence = self.text[span[0] : span[1]], statement[0].upper() + statement[1:]
        claim = Claim(kind, word, *span, sentence, question[0].upper() + question[1:], mentions=(span,))
        self.details.append((replace(claim, **fields), phrase))  # type: ignore[arg-type]

    def _say(
        self,
        kind: str,
        phrase: Phrase,
        span: Span,
        subject: Subject,
        predicate: str,
        negated: bool = False,
        targets: Sequence[Phrase] = (),
    ) -> None:
        """Adds "The SUBJECT is PREDICATE", or "The SUBJECT has ..." for a predicate that starts with "have"."""
        if subject.phrase and _head(subject.phrase) in vocabulary.ABSTRACT - {"environment", "stance"}:
            return
        own = f"the {subject.name}'s ".replace("s's ", "s' ")
        predicate = predicate.replace(own, "their " if subject.plural or subject.is_person else "its ")
        be, do = ("are", "do") if subject.plural else ("is", "does")
        name, negation = f"the {subject.name}", " not" if negated else ""
        if predicate.startswith("have "):
            has = f"{do} not have" if negated else "have" if subject.plural else "has"
            statement, question = f"{name} {has}{predicate.removeprefix('have')}.", f"{do} {name} {predicate}?"
        else:
            statement, question = f"{name} {be}{negation} {predicate}.", f"{be} {name} {predicate}?"
        about = subject.spans + tuple(span for noun in targets for span in self._subject(noun).spans)
        self._add(kind, phrase, span, statement, question, denied=negated, about=about)

    def _refer(self, phrase: Phrase, pronoun: str) -> Subject | None:
        """The latest topic that the pronoun fits. A person can be "they"."""
        if phrase not in self.referents and (wanted := _PRONOUNS.get(pronoun)):
            for topic in reversed(self._topics):
                single_thing = not (topic.is_person or topic.plural)
                fits = {"person": topic.is_person and not topic.plural, "many": not single_thing, "thing": single_thing}
                is_part = topic.phrase is not None and _head(topic.phrase) in vocabulary.PARTS
                if fits[wanted] and not (is_part and pronoun in OWNING):
                    return self.referents.setdefault(phrase, topic)
        return self.referents.get(phrase)

    def _subject(self, noun: Phrase) -> Subject:
        if noun.words[0].word.closed:
            unknown = Subject("person", is_person=True) if _PRONOUNS.get(noun.text) == "person" else SCENE
            if noun.words[0].tag != "PRON" and self._topics:  # "one is red, and the other is blue"
                unknown = self._topics[-1]
            return self._refer(noun, noun.text) or unknown
        if _head(noun) in vocabulary.PICTURES and (noun.opener != "a" or _head(noun) in ("scene", "setting", "focus")):
            return SCENE
        name, owners = noun.text, [part for part in noun.needs if part.role == "noun"]
        owner = self._subject(owners[0]) if owners else self._owners.get(noun)
        if noun.opener in OWNING:
            owner = self._refer(noun, noun.opener)
        sides = [part.text for part in noun.extras if part.text in ("left", "right")]
        name = " ".join([*sides, name])
        if owner and owner is not SCENE:
            name = f"{owner.name}'s {name}".replace("s's ", "s' ")
        for whole in _after_of(noun)[:1]:
            if whole.role == "noun" and _head(noun) not in vocabulary.LAYERS:
                name = f"{name} of {self._named(whole)}"
        is_person = "person" in kinds_of(_head(noun)) or _head(noun) in vocabulary.PERSONS
        return Subject(name, noun, noun.words[-1].word.plural, is_person)

    def _own(self, target: Phrase, owner: Subject, is_worn: bool = False) -> None:
        """In "a bus with a red roof" it is the bus's roof that is red, and not any roof."""
        for noun in _nouns(target):
            if (is_worn or _head(noun) in vocabulary.PARTS) and noun.opener in ("a", "an", "") and owner.phrase:
                self._owners[noun] = self._owners.get(owner.phrase) or self._subject(owner.phrase)

    def _named(self, noun: Phrase) -> str:
        """The noun as the object of a statement: with its article, and without its adjectives."""
        if noun.role != "noun":
            return self.text[noun.start : noun.end]
        subject = self._subject(noun)
        if subject is SCENE:
            return "the image"
        if noun.opener in ("a", "an", "another") and not subject.plural:
            return f"{article_for(subject.name)} {subject.name}"
        is_definite = noun.opener in ("the", "this", "these", "those", *OWNING) or noun.words[0].word.closed
        return f"the {subject.name}" if is_definite else subject.name

    def _read(self, phrase: Phrase, subject: Subject, negated: bool = False) -> None:
        """Adds the claims of a phrase that describes the subject."""
        match phrase.role:
            case "clause":
                self._clause(phrase)
            case "noun":
                self._noun(phrase, subject)
            case "adjective":
                self._adjective(phrase, subject, negated)
            case "verb":
                self._verb(phrase, subject, negated)
            case "preposition":
                self._preposition(phrase, subject, negated)
            case "quote":
                written = self.text[phrase.words[0].start : phrase.words[-1].end].strip(",.")
                sentences = f'The text "{written}" is in the image.', f'Is the text "{written}" in the image?'
                self._add("text", phrase, (phrase.start, phrase.end), *sentences, about=subject.spans)
            case _:
                for part in phrase.parts:
                    if phrase.role == "be":
                        self._equate(part, subject, phrase.negated)
                    self._read(part, subject, negated or phrase.negated)

    def _clause(self, clause: Phrase) -> None:
        """In "There is a dog" and "The image shows a dog", the clause is about the dog."""
        nouns = _nouns(clause.needs[0])
        subjects = [self._subject(noun) for noun in nouns] or [SCENE]
        subject = subjects[0]
        if len(subjects) > 1:
            subject = replace(subject, name=" and the ".join(each.name for each in subjects[:2]), plural=True)
        elif nouns and nouns[0].opener == "the":  # "the man on the left" tells one man from another
            places = [part for part in nouns[0].extras if part.role == "preposition" and part.text in ("on", "in")]
            if places and (place := self._named(places[0].needs[0].items[0])) != "the image":
                subject = replace(subject, name=f"{subject.name} {places[0].text} {place}")
        topic, is_layer = subject, subject.name in vocabulary.LAYERS
        if subject is SCENE or is_layer:
            shown = [noun for part in clause.needs[-1].walk() for noun in _nouns(part)]
            shown.sort(key=lambda noun: not is_thing(_head(noun)))
            topic = next((each for each in map(self._subject, shown) if each.phrase and each != subject), subject)
            if is_layer and topic != subject and is_thing(_head(topic.phrase or clause)):
                self._say("position", clause, subject.spans[0], topic, f"in the {subject.name}")
        if topic is not SCENE:
            self._topics.append(topic)
        for part in clause.parts:
            self._read(part, subject if part in clause.needs else topic)

    def _equate(self, complement: Phrase, subject: Subject, negated: bool) -> None:
        """ "The monitor is a CRT" claims more than that there is a CRT."""
        if subject is SCENE or subject.name in vocabulary.LAYERS:
            return
        self._renaming.update(complement.items)
        for noun in complement.items:
            if noun.opener in ("a", "an") and not subject.name.endswith(noun.text) and is_thing(_head(noun)):
                self._say("attribute", noun, self._subject(noun).spans[0], subject, self._named(noun), negated)

    def _noun(self, noun: Phrase, owner: Subject, is_place: bool = False) -> None:
        head, subject, last = _head(noun), self._subject(noun), noun.words[-1]
        span = noun.words[0].start, last.end
        adjectives = [each.text for part in noun.parts for each in part.items if each.role == "adjective"]
        if last.end in self._figurative or (noun in self._renaming and vocabulary.GENERAL.intersection(adjectives)):
            return
        if last.end in self._denied:
            if is_thing(head) and not last.word.closed:
                self._add("object", noun, span, there_is(noun.text, denied=True), is_there(noun.text), denied=True)
            return
        is_scene = head in vocabulary.SCENES or (head in vocabulary.SCENE_HEADS and len(noun.words) > 1)
        if is_scene and noun.opener in ("a", "an") and not is_place:
            name = f"{article_for(noun.text)} {noun.text}"
            self._add("attribute", noun, span, f"The image shows {name}.", f"Does the image show {name}?")
        described = owner if head in vocabulary.PROPERTIES or noun in self._renaming else self._subject(_nouns(noun)[0])
        for part in noun.parts:
            if part.role == "number":
                self._count(part, subject)
            elif part in noun.needs and part.text == "of" and part.needs[0].role != "verb":
                self._read(part.needs[0], owner)
            elif head in vocabulary.IDIOMS | vocabulary.LAYERS and part.start > last.start:
                if any(each.role == "verb" for each in part.walk()):  # "is in the process of hitting a ball"
                    self._read(part, owner)
            elif part.start > last.start and owner.is_person and not described.is_person and _is_doing(part):
                self._read(part, owner)  # in "a man in a suit holding a cup", the man holds it
            elif part.text in vocabulary.DIRECTIONS - {"from", "to"} and owner.is_person and noun.opener != "the":
                self._relate("action", part, f"going {part.text}", part.needs[0], owner, False)  # "rides a bike up"
            elif head not in vocabulary.IDIOMS:
                self._read(part, described)

    def _count(self, number: Phrase, subject: Subject) -> None:
        one = number.text in ("one", "single")
        be, counted = "is" if one else "are", f"{'exactly one' if one else number.text} {subject.name}"
        sentences = f"There {be} {counted}.", f"{be} there {counted} in the image?"
        self._add("count", number, (number.start, number.end), *sentences, about=subject.spans)

    def _adjective(self, adjective: Phrase, subject: Subject, negated: bool) -> None:
        words, last = adjective.words, adjective.words[-1].word.text
        is_opinion = last in vocabulary.OPINIONS and words[0].word.text != "partially"
        is_opinion |= words[-1].word.form == "ing"  # "farming clothes" names a sort of clothes
        is_opinion |= any(part.text == "to" for part in adjective.needs)  # "hard to say"
        if last == "single":
            self._count(adjective, subject)
        elif not is_opinion and words[0].word.text not in vocabulary.GUESSES:
            kind = "colour" if is_colour(words[-1]) else "attribute"
            is_material = last in vocabulary.MATERIALS and kind != "colour"
            predicate = "made of " * is_material + self.text[words[0].start : words[-1].end].lower()
            self._say(kind, adjective, (words[0].start, words[-1].end), subject, predicate, negated)
        for part in adjective.parts:
            self._read(part, subject)

    def _relate(self, kind: str, phrase: Phrase, link: str, target: Phrase, subject: Subject, negated: bool) -> None:
        """A claim for each item of the target: "is wearing a hat and gloves" makes two."""
        items = target.items
        says_nothing = (subject.name, SCENE.name) if link in ("in", "within") else (subject.name,)
        for item in items:
            if item.role == "noun":
                nouns = _nouns(item)
                vague = _head(nouns[0]) in _VAGUE or nouns[0].words[0].tag == "NUM"
                unclaimed = item.words[-1].end in self._figurative | (set() if negated else self._denied)
                if not (vague or unclaimed or self._subject(nouns[0]).name in says_nothing):
                    start = phrase.words[0].start if item is items[0] else item.start
                    end = max(noun.words[-1].end for noun in [item, *_after_of(item)[:1]] if noun.words)
                    predicate = f"{link} {self._named(nouns[0])}"
                    self._say(kind, item, (start, end), subject, predicate, negated, nouns[:1])
                if link in ("wearing", "have"):
                    self._own(item, subject, is_worn=link == "wearing")
                if not negated:
                    self._noun(item, subject, is_place=kind == "position")
            else:
                self._read(item, subject, negated)

    def _preposition(self, phrase: Phrase, subject: Subject, negated: bool) -> None:
        target, first = phrase.needs[0], phrase.words[0].word.text
        if target.role in ("verb", "comment") and first == "to":  # a purpose
            return
        if first in vocabulary.PLACES | vocabulary.DIRECTIONS and subject is not SCENE:
            nouns = _nouns(target)
            if nouns and self._subject(nouns[0]) is not SCENE:
                self._relate("position", phrase, phrase.text, target, subject, negated)
                return
        if first == "with":
            self._own(target, subject)
        self._read(target, subject)

    def _verb(self, verb: Phrase, subject: Subject, negated: bool) -> None:
        word, target = verb.words[0].word, next(iter(verb.needs), None)
        lemma, passive = word.verb or "have", word.form == "ed"
        is_state = lemma in vocabulary.STATE_VERBS or (passive and lemma not in ("dress", "seat"))
        kind = "position" if lemma in vocabulary.PLACING_VERBS else "attribute" if is_state else "action"
        participle = word.text if word.form in ("ed", "ing") else getInflection(lemma, "VBG")[0]
        link = " ".join([participle, *(token.word.text for token in verb.words[1:])])
        is_empty = lemma in vocabulary.EMPTY_VERBS or subject is SCENE
        names_no_place = lemma in ("dress", "focus") or (is_empty and target and target.text == "by")
        if target and target.role == "preposition" and names_no_place:  # "dressed in a suit", "dominated by trees"
            link, target = "wearing", target.needs[0]
        if target and lemma == "have":
            self._have(verb, target, subject, negated)
        elif target and (is_empty or target.items[0].role == "quote"):
            if lemma == "include" and (wearer := subject.phrase and self._owners.get(subject.phrase)):
                self._relate("action", verb, "wearing", target, wearer, negated)  # "an outfit, which includes a hat"
                return
            self._read(target, subject, negated)
        elif target and target.role == "preposition" and target.needs[0].role == "verb":  # "preparing to hit a ball"
            inner = target.needs[0]
            link = f"{link} {target.text} {inner.text}"
            if inner.needs and inner.needs[0].role != "preposition":
                self._relate(kind, verb, link, inner.needs[0], subject, negated)
            else:
                self._say(kind, verb, (verb.words[0].start, inner.words[-1].end), subject, link, negated)
        elif target and target.role == "preposition":
            self._relate(kind, verb, f"{link} {target.text}", target.needs[0], subject, negated)
        elif target:
            self._relate(kind, verb, link, target, subject, negated)
        elif lemma in ("place", "position") and len(verb.words) > 1 and subject is not SCENE:  # "placed side by side"
            self._say("position", verb, (verb.words[1].start, verb.words[-1].end), subject, link, negated)
        elif not is_empty and lemma not in vocabulary.NEEDING_OBJECTS:
            self._say(kind, verb, (verb.words[0].start, verb.words[-1].end), subject, link, negated)
        for part in verb.extras:
            self._read(part, subject)

    def _have(self, verb: Phrase, target: Phrase, subject: Subject, negated: bool) -> None:
        """In "has a red roof" the claim is the colour, and in "has a beard" it is the beard."""
        is_plain = not any(part.role == "adjective" for part in target.walk())
        if (is_plain or negated) and subject is not SCENE:
            self._relate("attribute", verb, "have", target, subject, negated)
        else:
            self._own(target, subject)
            self._read(target, subject)


def _is_doing(phrase: Phrase) -> bool:
    verb = phrase.items[0]
    return verb.role == "verb" and verb.words[0].word.verb in ("carry", "hold", "look", "play", "ride", "wear")
