import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lit_hallu.errors import UserError
from lit_hallu.metrics import Chair
from lit_hallu.objects.answers import parse_yes_no
from lit_hallu.objects.lexicon import BUILTIN, Lexicon
from lit_hallu.objects.spans import forget_spans

LEXICON = Lexicon.read(BUILTIN)
IRREGULAR = {
    "person": "people",
    "knife": "knives",
    "mouse": "mice",
    "sheep": "sheep",
    "skis": "skis",
    "scissors": "scissors",
}


def names(text, lexicon=LEXICON):
    return [mention.name for mention in lexicon.mentions(text)]


def plural(name):
    return IRREGULAR.get(name, name + ("es" if name.endswith(("s", "ch", "sh")) else "s"))


@pytest.mark.parametrize("standard", [False, True])
def test_all_80_classes_map_back_in_any_number_case_and_markup(standard, request):
    lexicon = Lexicon.read(request.getfixturevalue("public_data") / "chair/synonyms.txt") if standard else LEXICON
    assert lexicon.classes.keys() == LEXICON.classes.keys()
    assert len(lexicon.classes) == 80
    for name in lexicon.classes:
        for word in (name, plural(name)):
            for text in (word, word.upper(), f"1. **{word.title()}:** yes", f"_{word}_", f"the {word}'s side"):
                assert names(text, lexicon) == [name], text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a carpet, glasses and a scarf", []),
        ("a hot dog and a teddy bear", ["hot dog", "teddy bear"]),
        ("It is hot. Dog owners rest.", ["dog"]),
        ("baby elephants near a passenger train on train tracks", ["elephant", "train"]),
        ("the seat of the toilet", ["toilet"]),
        ("Women and children are seated, or skiing", ["person", "person"]),
    ],
)
def test_phrases(text, expected):
    assert names(text) == expected


def test_a_data_set_decides_the_classes():
    lexicon = LEXICON.covering(["Sofa", "traffic_cone", "car", "van"])
    assert names("A couch, traffic cones, a taxi, two vans and a dog.", lexicon) == [
        "sofa",
        "traffic cone",
        "car",
        "van",
    ]


def test_a_word_list_as_windows_or_a_spreadsheet_saves_it(tmp_path):
    path = tmp_path / "words.csv"
    path.write_bytes('\ufeffDog,"Puppy",,\r\n\r\ncat,  kitten \r\n'.encode())
    assert Lexicon.read(path).classes == {"dog": ("puppy",), "cat": ("kitten",)}
    path.write_text("cafe\u0301 table", encoding="utf-8")
    assert names("Two Caf\u00e9 tables", Lexicon.read(path)) == ["caf\u00e9 table"]
    for content, cause in ((b"dog;puppy", "commas"), ("dog, puppy".encode("utf-16"), "UTF-8"), (b"\n", "no words")):
        path.write_bytes(content)
        with pytest.raises(UserError, match=f"words.csv.*{cause}"):
            Lexicon.read(path)


@pytest.mark.parametrize("name", ["regular", "vcd"])
@pytest.mark.parametrize(("standard", "within"), [(True, (0.5, 0.2)), (False, (2, 1))])
def test_chair_agrees_with_the_published_scores(public_data, name, standard, within):
    published = json.loads((public_data / f"chair/scored_{name}.json").read_text())
    metric = Chair(Lexicon.read(public_data / "chair/synonyms.txt") if standard else None)
    scores = metric(*([row[key] for row in published["sentences"]] for key in ("caption", "mscoco_gt_words")))
    assert scores["chair_s"] == pytest.approx(100 * published["overall_metrics"]["CHAIRs"], abs=within[0])
    assert scores["chair_i"] == pytest.approx(100 * published["overall_metrics"]["CHAIRi"], abs=within[1])


def spans(text, truth):
    return [(text[span.start : span.end], span.names) for span in forget_spans(text, LEXICON.mentions(text), truth)]


def test_spans_end_at_punctuation_and_true_objects_and_take_first_occurrences():
    text = "Beside the bed there is a chair and a clock, 3.5 feet from a dog near the bed. The chair and dog are red"
    assert spans(text, {"bed"}) == [
        ("there is a chair and a clock", ("chair", "clock")),
        ("3.5 feet from a dog near the", ("dog",)),
    ]
    assert spans(text, {"bed", "chair", "clock", "dog"}) == []


@given(
    st.lists(st.sampled_from(["dog", "Cats", "hot", "bus", "the", ",", ".", "\n", " ", " ", "**", "é", "İ", "3"])),
    st.sets(st.sampled_from(["dog", "cat", "bus"])),
)
def test_spans_hold_each_false_object_once_and_no_true_one(pieces, truth):
    text = " ".join(pieces)
    mentions = LEXICON.mentions(text)
    assert all(names(text[mention.start : mention.end]) == [mention.name] for mention in mentions)
    found = spans(text, truth)
    assert sorted(name for _, listed in found for name in listed) == sorted(set(names(text)) - truth)
    assert all(set(listed) <= set(names(piece)) and not truth & set(names(piece)) for piece, listed in found)


@pytest.mark.parametrize(
    ("expected", "replies"),
    [
        (
            True,
            [
                "Yes.",
                " yes",
                "**Yes**",
                "Yes, a snowboard",
                "Yes, but it is not red.",
                "There is a dog.",
                "Answer: yes",
                "A dog is present.",
            ],
        ),
        (
            False,
            [
                "NO!",
                "There is no dog",
                "There isn't",
                "There isn\u2019t one.",
                "No, there is a cat.",
                "I do not see a dog",
            ],
        ),
        (None, ["", "maybe", "I don't know", "Yes or no?", "I'm not sure", "It is a nose", "I cannot tell.", "eyes"]),
    ],
)
def test_yes_no_parsing(expected, replies):
    assert {reply: parse_yes_no(reply) for reply in replies} == dict.fromkeys(replies, expected)
