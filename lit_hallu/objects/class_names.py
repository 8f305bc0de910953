"""The names that data sets give their classes: "diningtable", "TrafficCones", "car_(automobile)"."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache

from lit_hallu.objects.english.words import GRAMMAR, look_up, normalized, regular_singular

_QUALIFIER = re.compile(r"\([^()]*\)")
_CAMEL = re.compile(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")
# COCO-Stuff and COCO panoptic: "tree-merged", "sky-other-merged", "wall-brick".
_GROUPING = re.compile(r"(?:-(?:merged|other|stuff))+$")
_MATERIAL_LAST = re.compile(r"^(wall|floor|ceiling)-(brick|concrete|marble|panel|stone|tile|wood)$")
_PAIRS = (
    "aeroplane:airplane tyre:tire doughnut:donut racquet:racket grey:gray plough:plow pyjamas:pajamas kerb:curb "
    "moustache:mustache yoghurt:yogurt drier:dryer jewellery:jewelry aluminium:aluminum disc:disk cheque:check "
    "omelette:omelet chilli:chili whisky:whiskey mould:mold axe:ax colour:color armour:armor harbour:harbor "
    "centre:center metre:meter theatre:theater fibre:fiber licence:license sceptre:scepter barbeque:barbecue"
)
_RUN_TOGETHER = {name.replace(" ", ""): name for name in ("dining table", "potted plant", "tv monitor")}  # Pascal VOC's
_RESPELLED = {one: other for pair in _PAIRS.split() for one, other in (pair.split(":"), pair.split(":")[::-1])}


def plain(category: str) -> str:
    """The name in lower-case words, without a qualifier in brackets.

    >>> [plain(name) for name in ("car_(automobile)", "TrafficCone", "T-Shirt", "tree-merged")]
    ['car', 'traffic cone', 't-shirt', 'tree']
    """
    name = next((part for part in _QUALIFIER.split(category) if normalized(part)), category)
    return _MATERIAL_LAST.sub(r"\2 \1", _GROUPING.sub("", normalized(_CAMEL.sub(" ", name))))


def alternatives(category: str) -> list[str]:
    """The plain names of a class that has several. Empty for a class with one name.

    >>> [alternatives(name) for name in ("Monitor/TV", "sofa, couch", "cup or mug", "dog", "/m/0bt9lr")]
    [['monitor', 'tv'], ['sofa', 'couch'], ['cup', 'mug'], [], []]
    """
    names = [plain(part) for part in re.split(r"[/,;|]|[ _]or[ _]", _QUALIFIER.sub("", category))]
    return names if len(names) > 1 and all(len(name) > 1 for name in names) else []


def spoken(category: str) -> str:
    """The name as a question has it. A qualifier stays, since it tells the sense.

    >>> [spoken(name) for name in ("bat_(animal)", "TrafficCone", "tvmonitor", "teddy bear")]
    ['bat (animal)', 'traffic cone', 'tv monitor', 'teddy bear']
    """
    name = " or ".join(alternatives(category)) or plain(category)
    qualifiers = [f"({words})" for each in _QUALIFIER.findall(category) if (words := normalized(each[1:-1])) != name]
    return " ".join([_RUN_TOGETHER.get(name, name), *qualifiers]) or category


def _parted(word: str) -> list[str]:
    """The ways to write a word that the dictionary lacks as two that it has: "diningtable"."""
    if look_up(word).known or not word.isascii() or len(word) > 30:
        return []
    halves = ((word[:cut], word[cut:]) for cut in range(3, len(word) - 2))
    return [f"{left} {right}" for left, right in halves if look_up(left).known and look_up(right).known]


def _singular(word: str) -> str:
    if look_up(word).plural:
        return look_up(word).singular or word
    shorter = look_up(regular_singular(word))  # the dictionary takes "goggles" for a singular
    return shorter.text if shorter.known and not shorter.adjective else word


@lru_cache(maxsize=100_000)
def spellings(name: str) -> tuple[str, ...]:
    """The ways to write a plain name, in the singular too: joined or apart, British or American.

    >>> spellings("spare tyres")
    ('spare tyres', 'spare tyre', 'spare tire', 'sparetyres', 'sparetyre', 'sparetire')
    """
    words = name.replace("-", " ").split()
    forms = [" ".join(words), *(_parted(name) if len(words) == 1 else ())]
    for *start, last in [form.split() for form in forms if form]:
        forms.append(" ".join([*start, _singular(last)]))
    forms += [" ".join(_RESPELLED.get(word, word) for word in form.split()) for form in forms[len(forms) // 2 :]]
    return tuple(dict.fromkeys([*forms, *(form.replace(" ", "") for form in forms)]))


def keys(name: str) -> set[str]:
    """A plain name's spellings without spaces. Names that share one differ only in number or spelling."""
    return {form.replace(" ", "") for form in spellings(name)}


def same(name: str, other: str) -> bool:
    return not keys(name).isdisjoint(keys(other))


def distinct(names: Iterable[str]) -> list[str]:
    """One of each set of plain names that are the same, and the singular if it is among them."""
    listed = list(dict.fromkeys(names))
    taken: set[str] = set()
    kept = set()
    for name in sorted(listed, key=lambda name: look_up(name.rpartition(" ")[2]).plural):
        if taken.isdisjoint(keys(name)):
            kept.add(name)
            taken |= keys(name)
    return [name for name in listed if name in kept]


def own_words(synonyms: Mapping[str, Sequence[str]], names: Collection[str]) -> dict[str, tuple[str, ...]]:
    """A data set's synonyms by plain name, without those that need a qualifier or that two classes share."""
    pairs = dict.fromkeys(
        (plain(category), plain(word)) for category, words in synonyms.items() for word in words if "(" not in word
    )
    classes_of = Counter(word for _, word in pairs)
    own: dict[str, tuple[str, ...]] = {}
    for name, word in pairs:
        if classes_of[word] == 1 and word not in names:
            own[name] = (*own.get(name, ()), word)
    return own


def heads(name: str) -> list[str]:
    """What a compound is a kind of, by its last words.

    >>> heads("red bicycle helmet"), heads("hot dog")
    (['bicycle helmet', 'helmet'], [])
    """
    words = name.split()
    if len(words) < 2 or words[-2] in GRAMMAR["other_senses"].get(_singular(words[-1]), ()):
        return []
    if any(look_up(word).closed for word in words):  # "man with helmet"
        return []
    return [" ".join(words[at:]) for at in range(1, len(words))]


def is_ambiguous(name: str) -> bool:
    """Whether a class of this name may well be another thing than the word is in a caption."""
    return not keys(name).isdisjoint(GRAMMAR["ambiguous_classes"])


def is_synonym(name: str) -> bool:
    """Whether the name stands for all of a built-in class, as "sofa" does, and not for a kind of it, as "van" does."""
    return not keys(name).isdisjoint(GRAMMAR["whole_classes"])
