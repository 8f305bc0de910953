"""Taking false claims out of a text, phrase by phrase, so that the rest stays and is still English."""

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile

from lit_hallu.claims.claim import Claim
from lit_hallu.claims.details import Reading
from lit_hallu.claims.fluency import english_faults
from lit_hallu.claims.phrases import Phrase
from lit_hallu.claims.wording import article_for
from lit_hallu.objects.replies import answer_in_place
from lit_hallu.objects.spans import units

_ARTICLE = re.compile(r"^([Aa])n? (?=(\w+))")
_ITEM = re.compile(r"\s*(?:[-*\u2022] |\d+[.)] )")
_SCENERY = ("ceiling", "floor", "ground", "pavement", "sky", "wall", "walls", "water")  # no "There is a ground"


def _with_article(noun: str) -> str:
    """
    >>> _with_article("a old bus"), _with_article("An bus")
    ('an old bus', 'A bus')
    """
    return _ARTICLE.sub(lambda match: match[1] + f"{article_for(match[2])[1:]} ", noun)


class _Repair:
    def __init__(self, text: str, claims: Sequence[Claim]) -> None:
        self.names_from = 0  # a pronoun for a noun before this offset is written as that noun
        false = [claim for claim in claims if claim.invented]
        self.named_once = [c for c in claims if c.names_object and not c.invented and len(c.mentions) == 1]
        self.text, self.reading = text, Reading(answer_in_place(text))
        spans = {(claim.kind, span) for claim in false for span in claim.mentions}
        known = [(claim, phrase) for claim, phrase in self.reading.details if (claim.kind, claim.mentions[0]) in spans]
        self.false_phrases = {phrase for _, phrase in known}
        # Objects and short answers have no phrase of their own, and take along whichever one holds their words.
        self.false_word_ends = [end for _, (_, end) in spans - {(claim.kind, claim.mentions[0]) for claim, _ in known}]
        self.dropped: set[Phrase] = set()

    def _holds_false_word(self, phrase: Phrase) -> bool:
        for end in self.false_word_ends:
            if phrase.start < end <= phrase.end and not any(part.start < end <= part.end for part in phrase.parts):
                return True
        return False

    def _is_false(self, phrase: Phrase) -> bool:
        referent = self.reading.referents.get(phrase)
        if referent and referent.phrase and self._holds_false_word(referent.phrase):
            return True
        return phrase in self.false_phrases or self._holds_false_word(phrase)

    def write(self, phrase: Phrase) -> str:
        """What remains of the phrase, which may be nothing."""
        written = "" if self._is_false(phrase) else self._list(phrase) if phrase.role == "list" else self._whole(phrase)
        if not written:
            self.dropped.update(phrase.walk())
        return written

    def _whole(self, phrase: Phrase) -> str:
        referent = self.reading.referents.get(phrase)
        if referent and referent.phrase and (referent.phrase in self.dropped or referent.phrase.end < self.names_from):
            pronouns = ("they",) if referent.plural else ("he", "she", "it")
            if phrase.text in pronouns:
                return f"the {referent.name}"
        written, done, changed = "", phrase.start, False
        for part in phrase.parts:
            glue, done = self.text[done : part.start], part.end
            if changed and glue.startswith(",") and "," not in written:  # it closed an aside that is gone
                glue = glue[1:]
            is_inference = changed and part.opener == "," and part.needs[0].role == "comment"
            gives_examples = part.opener == "," and part.needs[0].text == "including"
            is_orphan = gives_examples and any(each.end == part.start and each.role == "noun" for each in self.dropped)
            kept = "" if is_inference or is_orphan else self.write(part)
            if not kept and part in phrase.needs:
                return ""
            changed |= kept != self.text[part.start : part.end]
            if not kept and part.text == "one" and not (written + glue):
                kept = "a"
            written = written + glue + kept if kept else (written + glue).rstrip(" ")
        written = (written + self.text[done : phrase.end]).lstrip(" ")
        return _with_article(written) if changed and phrase.role == "noun" else written

    def _list(self, phrase: Phrase) -> str:
        """Each item keeps the separator before it, but the list keeps its article and its closing "and"."""
        items = phrase.parts
        separators = ["", *(self.text[before.end : after.start] for before, after in pairwise(items))]
        written = list(map(self.write, items))
        kept = [index for index, each in enumerate(written) if each]
        if kept and len(kept) < len(items):
            first, last = items[kept[0]], items[kept[-1]]
            if (
                first.role == items[0].role == "noun"
                and not first.opener
                and items[0].opener in ("a", "an", "the", "no")
            ):
                is_counted = items[0].opener in ("the", "no") or not first.words[-1].word.plural
                written[kept[0]] = _with_article(f"{items[0].opener} " * is_counted + written[kept[0]])
            if separators[kept[-1]].strip() == "," and last.role == items[-1].role:
                separators[kept[-1]] = separators[-1]
            if len(kept) == 2 and last.role != "clause":
                separators[kept[-1]] = re.sub(r", (?=and|or)", " ", separators[kept[-1]])
        return "".join(separators[index] * (index != kept[0]) + written[index] for index in kept)

    def _lone_subject(self, clause: Phrase) -> str:
        """Without its colour, "The bus is red" still claims a bus, if the text names it nowhere else."""
        subject = clause.needs[0] if clause.role == "clause" else clause
        if subject.role == "noun" and not any(map(self._is_false, subject.walk())):
            for claim in self.named_once:
                if claim.end == subject.words[-1].end:
                    there_is = claim.statement.removesuffix(".").lower()
                    return f"the {subject.text} {there_is.split()[1]} visible" if subject.text in _SCENERY else there_is
        return ""

    def sentence(self, start: int, end: int) -> str:
        """The text between these offsets, with its list marker and closing mark if any of its words remain."""
        written, done, trees = "", start, [each for each in self.reading.sentences if start <= each.start < end]
        remains = not trees
        for tree in trees:
            kept = self.write(tree) or self._lone_subject(tree)
            remains |= bool(kept)
            if self.text[tree.start].isupper():
                kept = kept[:1].upper() + kept[1:]
            written, done = written + self.text[done : tree.start] + kept, tree.end
        written += self.text[done:end]
        if written.count("**") % 2 > self.text.count("**", start, end) % 2:  # a bold phrase has lost one of its ends
            written = written.replace("**", "")
        is_english = written == self.text[start:end] or english_faults(written) <= english_faults(self.text[start:end])
        if not is_english:  # the parse was wrong, so no smaller cut is safe
            self.dropped.update(phrase for tree in trees for phrase in tree.walk())
        return re.sub(r" ?\*{4}", "", written) if remains and is_english else ""


def repaired_sentences(text: str, claims: Sequence[Claim]) -> list[str]:
    """What `repair` leaves of each sentence, with a noun in place of "he" or "it", so that it can stand anywhere.

    >>> from lit_hallu.claims import find_claims
    >>> repaired_sentences("A man waits. He is old.", find_claims("A man waits. He is old."))
    ['A man waits. ', 'The man is old.']
    """
    editor, sentences = _Repair(text, claims), []
    for start, end in units(text, "sentence"):
        editor.names_from = start
        sentences.append(editor.sentence(start, end))
    return sentences


def repair(text: str, claims: Sequence[Claim]) -> str:
    """The text without the claims that are marked `invented`. It is unchanged if none is, and empty if nothing stands.

    An adjective, a place or an item of a list goes alone. An object takes along what is said about it.

    Args:
        text: the text that was checked.
        claims: its checked claims.

    >>> from dataclasses import replace
    >>> from lit_hallu.claims import find_claims
    >>> text = "An old red bus stands near a tree. It has a flat tire."
    >>> repair(text, [replace(claim, invented=claim.word in ("old", "tree")) for claim in find_claims(text)])
    'A red bus stands. It has a flat tire.'
    """
    if not any(claim.invented for claim in claims):
        return text
    editor, repaired = _Repair(text, claims), ""
    spans = units(text, "sentence")
    sentences = [editor.sentence(start, end) for start, end in spans]
    lines = [text.rfind("\n", 0, start) + 1 for start, _ in spans]
    for at in reversed(range(len(spans))):  # "The items include:" goes with the last of its items
        if sentences[at].rstrip("* \n").endswith(":"):
            items = [*takewhile(lambda index: _ITEM.match(text, lines[index]), range(at + 1, len(spans)))]
            if items and not any(sentences[index] for index in items):
                sentences[at] = ""
    for (start, end), sentence in zip(spans, sentences, strict=True):
        if sentence:
            repaired += sentence
        else:  # the wider of the two gaps remains, with the indentation of the line that follows
            before, after = (each[len(each.rstrip()) :] for each in (repaired, text[start:end]))
            if "\n" in after:
                repaired = repaired.rstrip() + "\n" * max(before.count("\n"), after.count("\n")) + after.split("\n")[-1]
    return repaired.strip()
