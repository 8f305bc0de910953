"""What a reply's markup and structure take out of its claims: tags, `**Dog:** No`, a list under "Not present"."""

import re
from collections.abc import Iterable, Iterator

from lit_hallu.objects.english.outline import LONGEST_NAME, Field, Offsets, outline
from lit_hallu.objects.english.tagging import parse
from lit_hallu.objects.english.words import GRAMMAR, Token

# Tags with their attributes, as grounding models write them; addresses; and the unticked items of a checklist.
_MARKUP = re.compile(
    r"<[/|]?[A-Za-z][^<>\n]*>|(?<=\])\([^()\s]*[./][^()\s]*\)|\bhttps?://\S+|(?:\[ \]|[\u274c\u2717\u2718]) [\w *]+"
)
_CROSSES = "\u274c\u2717\u2718"
_NEGATIVE = frozenset({"no", "not", "n't", "none", "nothing", "nobody", "absent", "false", "null", "zero", "0", "nope"})
_ABSENT = frozenset({"absent", "missing", "absence", "absences", "nonexistent"})
_NOT_NONE = re.compile(r"0[.,]0*[1-9]|no(?:thing|ne)? (?:else|other|more)\b", re.IGNORECASE)  # a score; "nothing else"
_PRESENCE = GRAMMAR["presence"]


def blanked(text: str, spans: Iterable[Offsets], filler: str = "*") -> str:
    """The text with these spans overwritten, so that all offsets stay. An asterisk is no token, and parts words."""
    characters = list(text)
    for start, end in spans:
        characters[start:end] = filler * (end - start)
    return "".join(characters)


def _clauses(text: str) -> list[list[Token]]:
    clauses: list[list[Token]] = [[]]
    for token in parse(text):
        if token.tag == "MARK" or token.word.text == "but":
            clauses.append([])
        else:
            clauses[-1].append(token)
    return [clause for clause in clauses if clause] or [[]]


def _content(tokens: list[Token]) -> set[str]:
    """The words, in the singular, that say more than whether something is in the picture."""
    words = (token.word for token in tokens if not token.word.closed)
    return {word.singular or word.text for word in words if word.text not in _PRESENCE | _NEGATIVE}


def says_none(value: str, label: str = "") -> bool:
    """Whether a value says that what its label names is not there.

    >>> [says_none(value, "Dog") for value in ("No", "None visible", "There is no dog", "No collar", "Not asleep")]
    [True, True, True, False, False]
    """
    if value.lower().startswith(("n/a", *_CROSSES)):
        return True
    clause, named = _clauses(value)[0], _clauses(label)[-1]
    at = next((at for at, token in enumerate(clause) if token.word.text in _NEGATIVE), None)
    if at is None or _NOT_NONE.match(value):
        return False
    # A label in the plural is a category, which a denial of its members denies: "Vehicles: no cars are visible".
    of_members = named and named[-1].word.plural and clause[at].word.text == "no" and not _content(clause[:at])
    return _content(clause) <= _content(named) or bool(of_members and {t.word.text for t in clause} & _PRESENCE)


def _lists_absent(label: str) -> bool:
    """Whether the label introduces what is not there: "Not present", "missing_objects", "I do not see"."""
    words = [token.word.text for token in _clauses(label)[-1]]
    if _ABSENT & {*words[:1], *words[-1:]}:
        return True
    at = next((at for at, word in enumerate(words) if word in ("not", "n't", "cannot")), len(words))
    rest = [token for token in _clauses(label)[-1][at + 1 :] if token.word.text not in ("following", "objects")]
    return any(token.word.text in _PRESENCE for token in rest) and not _content(rest)


def _is_name(value: str) -> bool:
    """Whether a value only names things, and is no statement of its own."""
    tokens = _clauses(value)[0]
    return not any(token.tag in ("AUX", "MODAL") or (token.tag, token.word.form) == ("VERB", "s") for token in tokens)


def _is_denied(node: Field) -> bool:
    """Whether a field is denied: by its value, by the first thing under it, or by one like `"present": false`."""
    first = node.children[0] if node.children else Field()
    value = node.value or ("" if first.label or first.children else first.value)
    flags = (each for each in node.children if each.label and not _content(_clauses(each.label)[0]))
    is_question = re.match("(?i)is|are|has|contains", node.label)  # as in "Is there a dog: no"
    is_statement = not is_question and not _is_name(node.label)
    return bool(node.label and not is_statement and says_none(value, node.label)) or any(
        {token.word.text for token in _clauses(each.label)[0]} & _PRESENCE and says_none(each.value) for each in flags
    )


def _unclaimed(node: Field, absent: bool = False) -> Iterator[Offsets]:
    """The spans of a field that claim nothing. `absent` says that it stands under a label like "Not present"."""
    denied = _is_denied(node)
    coordinates = node.children and all(re.fullmatch(r"[\d.]+", each.value) for each in node.children)
    if absent or denied or (coordinates and not node.children[0].label):
        yield node.label_span
    lists_absent = _lists_absent(node.label)
    if (lists_absent or (absent and not node.label)) and _is_name(node.value):
        yield node.value_span
    for child in node.children:
        names_record = not node.label and (denied or absent) and len(child.value.split()) <= LONGEST_NAME
        if names_record:  # {"name": "cat", "present": false}
            yield child.value_span
        yield from _unclaimed(child, lists_absent or (absent and not node.label))


def claiming_text(text: str) -> tuple[str, list[Field]]:
    """The text with all that its structure does not claim blanked out, and its fields.

    >>> claiming_text("- Dog: no\\n- <ref>Cat</ref>: yes")[0]
    '- ***: no\\n- *****Cat******: yes'
    """
    if markup := [match.span() for match in _MARKUP.finditer(text)]:
        # The quotes of a JSON string must stay for its parser.
        text = blanked(text, (span for span in markup if text.count('"', *span) % 2 == 0))
    root = outline(text)
    if not root.children:
        return text, []
    spans = [span for node in root.children for span in _unclaimed(node)]
    # In a JSON string, the letter of an escape such as \n is not part of the next word.
    escapes = [match.span() for match in re.finditer(r"\\[nrt]", text)]
    return blanked(text, spans + escapes), list(root.walk())
