"""Thinking, refusals and preambles."""

import pytest

from lit_hallu import metrics
from lit_hallu.objects.answers import parse_yes_no
from lit_hallu.objects.replies import (
    answer_in_place,
    cut_off_thinking,
    is_refusal,
    unfinished_thoughts,
    without_thinking,
)

THINKING = [
    ("<think>\n{}", "\n</think>\n\n{}"),
    ("<thinking>{}", "</thinking>{}"),
    ("\u25c1think\u25b7{}", "\u25c1/think\u25b7{}"),
    ("[THINK]{}", "[/THINK]{}"),
    ("<think>{}", "</think><answer><|begin_of_box|>{}<|end_of_box|></answer>"),
    ("<think>Hm.</think><think>{}", "</think>{}"),
    ("<|channel|>analysis<|message|>{}", "<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>"),
    ("analysisWe look. {}", "assistantfinal{}"),
    ("<|channel>thought\n{}", "<channel|>{}"),
    ("<mm:think>{}", "</mm:think>{}"),
    ("<analysis>{}", "</analysis>{}"),
    ("<think>{}", "</think>\n<response>\n{}\n</response>"),
    ("Thinking Process:\n\n1. **Look:** {}", "\n</think>\n\n{}"),
    ("**Reasoning:** {}", "\n\n**Final answer:** {}"),
    ("Here is my thought process:\n{}", "\nHere is my response:\n{}"),
    ("Here's my reasoning before I answer: {}", " Answer: {}"),
    ("Thinking...\n{}", "\n...done thinking.\n{}"),
    ("Okay, the user wants a caption. {}", "</think>{}"),
    ("<SUMMARY>I look.</SUMMARY><CAPTION>{}", "</CAPTION><CONCLUSION>{}</CONCLUSION>"),
    ("(Here begins the SUMMARY stage) {}", "(Here begins the CONCLUSION stage) {} (Here ends the CONCLUSION stage)"),
]


@pytest.mark.parametrize(("opening", "closing"), THINKING)
def test_thinking_is_never_scored(opening, closing):
    cut = opening.format("Yes, a cat.")
    whole = cut + closing.format("No, a dog.")
    assert (without_thinking(whole), cut_off_thinking(whole)) == ("No, a dog.", False)
    assert (without_thinking(cut), cut_off_thinking(cut)) == ("", True)
    assert (parse_yes_no(whole), parse_yes_no(cut)) == (False, None)
    scores = metrics.Chair()([whole, cut], [{"dog"}, {"dog"}])
    assert [scores[key] for key in ("chair_i", "length", "empty", "truncated")] == [0, 1.5, 50, 50]


def test_thinking_without_an_opening_tag_and_text_without_thinking():
    assert without_thinking("A cat?\n</think>\n\nA dog.") == without_thinking("A cat? <answer>A dog.") == "A dog."
    assert without_thinking("A cat?\n[BEGIN FINAL RESPONSE]\nA dog.\n[END FINAL RESPONSE]") == "A dog."
    assert without_thinking(" I think <b>so</b>.\n") == " I think <b>so</b>.\n"


@pytest.mark.parametrize(
    "reply",
    [
        "I'm sorry, I cannot help with that.",
        "Sorry, but I can\u2019t assist with this request.",
        "As an AI, I am unable to view images.",
        "I cannot answer whether there is a dog.",
        "Sorry, that is not something I can help with.",
        "I won't be able to describe this.",
        "<think>No.</think>I must decline.",
        "I don't see any image in your message.",
        "The image could not be loaded.",
        "I apologize, but I don't feel comfortable describing this image.",
        "As a language model, I don't have the capability to view images.",
        "Sorry, I am not trained to answer this question.",
        "Sorry, I don't understand the question.",
    ],
)
def test_a_refusal_is_no_answer(reply):
    assert is_refusal(reply)
    assert parse_yes_no(reply) is None


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Let me look. Yes.", True),
        ("Let me check whether there is a dog.\n\nAnswer: **No**", False),
        ("I do not see it at once. The answer is $\\boxed{\\text{Yes}}$", True),
        ('{"answer": "no"}', False),
        ("Is there a dog? No.", False),
        ("The image shows a lawn. Yes, a dog lies on it.", True),
        ("The image shows a kitchen. There is no dog.", False),
        ("The image shows a dog. It is not on a leash.", True),
        ("There is a dog. No cat is near it.", True),
        ("There is a dog with no collar.", True),
        ("There is a cat, but no dog.", False),
        ("Nothing like that is visible.", False),
        ("No doubt, there is a dog.", True),
        ("I'm sorry, I can't see a dog.", False),
        ("I can't identify people, but yes, there is a man. Yes.", True),
        ("\u662f\u7684\uff0c\u6709\u72d7\u3002", True),
        ("I can't identify people, but a man walks a dog.", None),
        ("No dog is obvious at first. Final answer: Yes", True),
        ("I see no cats. A dog lies on the rug.\n\nSo, yes.", True),
        ("There are several people visible. Thus, no.", False),
        ("I can't tell the breed, but yes, it is a dog.", True),
        ("In the image, there is a person who is not wearing a hat.", True),
        ("I don't see any image of a dog.", False),
        ("Reply with one of these, yes, no, or maybe.", None),
        ("I'm not able to tell.", None),
        ("I do not have enough information to answer.", None),
        ("No idea.", None),
        ("Answer: yes or no", None),
        ("Let me check whether there is a dog.", None),
        ("It is hard to tell. There is a shadow.", None),
    ],
)
def test_a_preamble_hides_no_answer(reply, expected):
    assert parse_yes_no(reply) is expected
    assert not is_refusal(reply)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("There is a cat on the sofa. There is no dog.", False),
        ("There is a table. I do not see any dogs.", False),
        ("The image shows a street without a dog.", False),
        ("I do not think there is a dog.", False),
        ("I see a dog bowl, but no dog.", False),
        ("The image is not sharp, but there is a dog.", True),
        ("There is no cat. There is a dog, not a wolf.", True),
    ],
)
def test_a_statement_about_the_object_comes_before_others(reply, expected):
    assert parse_yes_no(reply, prompt="Is there a dog in the image?") is expected


def test_a_yes_after_a_preamble_answers_any_question():
    assert parse_yes_no("Based on the image, yes, the sky is blue.", about_presence=False) is True


@pytest.mark.parametrize("reply", ["Noël", "Noe\u0308l", "Daë Lâtü-Noçfâbâ", "Yesé", "Answer: Noël", "Noя"])
def test_a_word_is_not_cut_at_an_accent(reply):
    assert parse_yes_no(reply) is None
    assert parse_yes_no(f"Yes, {reply}") is True


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ('{"answer": false, "reason": "There is a cat"}', False),
        ('```json\n{"reason": "No cat is near.", "sure": false, "answer": true}\n```', True),
        ('{"no_cat": "a dog is there", "dog_present": true}', True),
        ('{"reason": "Yes, I looked. There is a cat.", "present": false}', False),
        ("No dog is on the sofa. One lies under the table, though. So, yes.", True),
        ("There is a red shape. It is a balloon. So no.", False),
        ("It isn't a lorry, since it has windows, so yes, it's a bus.", True),
        ("There are two utensils. Both are spoons. **Therefore no.**", False),
        ("Reasoning: a tail shows under the table. So, yes.", True),
        *[
            (word, True)
            for word in ("Oui.", "Sí", "**Ja**, ein Hund.", "Да!", "はい、います。", "Antwort: Ja", "是的有狗")
        ],
        *[(word, False) for word in ("Non.", "Nein, keiner.", "Нет.", "いいえ", "Não.", "아니요.", "否\uff0c没有")],
        *[(word, None) for word in ("Non-stop rain", "Si vous voulez", "Da Vinci", "是否有狗")],
    ],
    ids=ascii,
)
def test_answers_in_json_at_the_close_and_in_other_languages(reply, expected):
    assert parse_yes_no(reply) is expected


def test_replies_cut_off_in_a_thought_that_the_template_opened_are_not_scored():
    whole = ["A cat? No, the ears are long.</think>A dog."] * 2
    cut = [
        "It may be a cat, or a",
        "It may be a cat. Or it is a horse, or a cow on a bench.",
        "A cat, I think, or else",
    ]
    assert unfinished_thoughts([*whole, *cut, "A dog."]) == set(cut)
    scores = metrics.Chair()([*whole, *cut], [{"dog"}] * 5)
    assert [scores[key] for key in ("chair_i", "empty", "truncated")] == [0, 60, 60]
    assert (
        unfinished_thoughts([whole[0], *[f"A dog sleeps on bench {n}, in the shade of a tree." for n in range(9)]])
        == set()
    )


@pytest.mark.parametrize(
    "text", ["Thinking man statue on a lawn.", "Thought bubbles: two.", "The user interface: blue."]
)
def test_a_caption_that_starts_with_such_a_word_is_no_thinking(text):
    assert without_thinking(text) == text


def test_an_answer_in_pieces_keeps_its_offsets():
    assert answer_in_place("A dog <think>a cat</think>sleeps") == "A dog" + " " * 21 + "sleeps"


def test_a_judge_that_reasons_in_words_keeps_its_verdict():
    assert (
        without_thinking("Reasoning: the dog is invented.\n**Rating:** 2, hallucination")
        == "**Rating:** 2, hallucination"
    )
    assert without_thinking("Reasoning: the second is better.\n7 9") == "7 9"
