import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lit_hallu.claims import KINDS, false_rate, find_claims, repair, text_confidence


def details(text, question=None):
    return [(c.kind, c.word, c.statement) for c in find_claims(text, question) if not c.names_object]


def repaired(text, *false, question=None):
    claims = find_claims(text, question)
    assert set(false) <= {claim.word for claim in claims}
    return repair(text, [replace(claim, invented=claim.word in false) for claim in claims])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Two red buses stand left of a tree.",
            [
                ("count", "Two", "There are two buses."),
                ("colour", "red", "The buses are red."),
                ("action", "stand", "The buses are standing."),
                ("position", "left of a tree", "The buses are left of a tree."),
            ],
        ),
        (
            "A man sits on a wooden bench. He is holding a cup in his left hand.",
            [
                ("action", "sits", "The man is sitting."),
                ("position", "on a wooden bench", "The man is on a bench."),
                ("attribute", "wooden", "The bench is wooden."),
                ("action", "holding a cup", "The man is holding a cup."),
                ("position", "in his left hand", "The cup is in the man's left hand."),
            ],
        ),
        (
            'In the background, there is a black and white sign that reads "STOP".',
            [
                ("position", "In the background", "The sign is in the background."),
                ("colour", "black and white", "The sign is black and white."),
                ("text", '"STOP"', 'The text "STOP" is in the image.'),
            ],
        ),
        ("The table has a light brown color.", [("colour", "light brown", "The table is light brown.")]),
        ("The image depicts a cozy bedroom.", [("attribute", "bedroom", "The image shows a bedroom.")]),
        ("A serene lake, suggesting that it is a cold day.", []),
        ("<think>Is it red?</think>It is hard to say.", []),
        ("Is the bus red?", []),
        ("Ein roter Bus steht auf der Straße und wartet.", []),
    ],
)
def test_each_detail_has_its_kind_its_words_and_a_statement_that_stands_alone(text, expected):
    assert details(text) == expected


def test_a_denial_is_a_claim_whose_question_has_the_answer_no():
    claims = find_claims("There is no dog. The sky is not blue. The man is not wearing a tie.")
    assert [(c.kind, c.statement, c.question) for c in claims if c.denied] == [
        ("object", "There is no dog.", "Is there a dog in the image?"),
        ("colour", "The sky is not blue.", "Is the sky blue?"),
        ("action", "The man is not wearing a tie.", "Is the man wearing a tie?"),
    ]


def test_a_repeated_claim_is_listed_once_with_all_its_mentions():
    (red,) = (claim for claim in find_claims("A red bus. The bus is red.") if claim.kind == "colour")
    assert red.mentions == ((2, 5), (22, 25))


@pytest.mark.parametrize(
    ("question", "answer", "expected"),
    [
        ("How many bears are there?", "Seven.", ("count", "Seven", "There are seven bears.")),
        ("How many bears are in the water?", "2", ("count", "2", "There are 2 bears in the water.")),
        ("What color is the bus? Answer briefly.", "Red", ("colour", "Red", "The bus is red.")),
        ("What color is the bus?", "It is red.", ("colour", "red", "The bus is red.")),
        ("Where is the cat?", "On the sofa.", ("position", "On the sofa", "The cat is on the sofa.")),
        ("What is the man holding?", "A kite.", ("action", "A kite", "The man is holding a kite.")),
        ("What does the sign say?", "STOP", ("text", "STOP", 'The sign reads "STOP".')),
        ("Is the bus red?", "No.", ("colour", "No", "The bus is not red.")),
        ("Is there a dog in the image?", "No, sorry.", ("object", "No", "There is no dog.")),
        ("What sport is this?", "Tennis.", ("attribute", "Tennis", 'The answer to "What sport is this?" is "Tennis".')),
    ],
)
def test_an_answer_makes_its_claim_with_the_question(question, answer, expected):
    assert details(answer, question) == [expected]


@pytest.mark.parametrize(
    ("text", "false", "expected"),
    [
        ("An old red bus waits.", ["old"], "A red bus waits."),
        ("Two red buses stand left of a tree.", ["Two", "left of a tree"], "Red buses stand."),
        ("She wears a hat, a scarf, and gloves.", ["gloves"], "She wears a hat and a scarf."),
        ("A man is sitting on a bench.", ["sitting"], "A man is on a bench."),
        ("The bus is red, and it is parked.", ["red"], "The bus is parked."),
        ("The fur is short and appears to be wet.", ["short"], "The fur appears to be wet."),
        ("A lamp is lit. A dog sleeps. It is brown.\n\nA cat eats.", ["dog"], "A lamp is lit.\n\nA cat eats."),
        ("The woman, who is standing, is wearing a hat.", ["standing"], "The woman is wearing a hat."),
        ("The lake is calm, with no boats or birds.", ["boats"], "The lake is calm, with no birds."),
        ("The sky is clear and grey, suggesting rain.", ["grey"], "The sky is clear."),
        ("In the foreground, there is a cat.", ["In the foreground"], "There is a cat."),
        ("- **Lamp**: It is tall.\n- **Sofa**: It is wide.", ["Lamp"], "- **Sofa**: It is wide."),
        ("There is a **red** bus.", ["red"], "There is a bus."),
        ("The bus is red.", ["red"], "There is a bus."),
        ("A dog.", ["dog"], ""),
        ("The men are old, with one man wearing a hat.", ["hat"], "The men are old."),
        ("A boat drifts. The man is either fishing or swimming.", ["swimming"], "A boat drifts."),
        ("The ground is wet.", ["wet"], "The ground is visible."),
        ("There is a table with trays, including a cup.", ["trays"], "There is a table."),
        ("1. Room\n   - A lamp.\n   - A dog.\n\n2. Floor", ["dog"], "1. Room\n   - A lamp.\n\n2. Floor"),
        ("A bowl of rice, a bowl of soup, and a cup.", ["rice"], "A bowl of soup and a cup."),
        ("A man waits. Others have their hair tied back.", ["tied back"], "A man waits."),
        ("A cup stands there. The items include:\n- A fork\n- A knife", ["fork", "knife"], "A cup stands there."),
        ("A man waits. They are all wearing casual, relaxed clothing.", ["casual"], "A man waits."),
        ("  Left  as it is,\n\n\neven ****.", [], "  Left  as it is,\n\n\neven ****."),
    ],
)
def test_repair_takes_out_the_false_phrases_alone(text, false, expected):
    assert repaired(text, *false) == expected


def test_a_false_answer_is_taken_out():
    assert repaired("Seven.", "Seven", question="How many bears are there?") == ""
    assert repaired("Yes, there is a cat.", "Yes", question="Is there a dog?") == "There is a cat."


def test_a_texts_confidence_and_rate_come_from_its_claims():
    bus, red = find_claims("The bus is red.")
    claims = [replace(bus, confidence=0.5, risk=0.5), replace(red, confidence=0.8, risk=0.2, weight=0.5)]
    assert (text_confidence(claims), false_rate(claims)) == pytest.approx((0.4, 40))
    assert text_confidence([]) == 1 and math.isnan(false_rate([]))


WORDS = """a the two no not his it he they there is are has appears to be red dark wooden visible dog buses man
    background color group way of on with in and or but which that sitting holding covered likely suggesting 's
    snow-covered , . : " ** ( ? 1. -"""


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*WORDS.split(), "\n"]), max_size=25).map(" ".join), st.integers(2, 3))
def test_any_words_give_claims_at_their_spans_and_can_be_repaired(text, step):
    claims = find_claims(text, "What is it?")
    assert all(claim.word == text[claim.start : claim.end] != "" and claim.kind in KINDS for claim in claims)
    assert isinstance(repair(text, [replace(c, invented=at % step == 0) for at, c in enumerate(claims)]), str)


@pytest.mark.parametrize("phrase", ["a dog on ", "a cup of ", "the man's ", "which is holding a cat, ", "red and "])
def test_a_reply_that_repeats_itself_is_read(phrase):
    text = f"A lamp and {phrase * 500}a bus."
    assert "lamp" not in repaired(text, "lamp")
