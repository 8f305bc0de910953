"""Text in a language that the word list lacks gets no score."""

import json

import pytest

from lit_hallu import metrics
from lit_hallu.benchmarks.base import Item
from lit_hallu.benchmarks.captions.chair import ChairBenchmark
from lit_hallu.messages import Reply
from lit_hallu.objects.english.language import foreign_language
from lit_hallu.objects.lexicon import BUILTIN, Lexicon
from lit_hallu.objects.open_vocabulary import find_objects

LEXICON = Lexicon.read(BUILTIN)
GERMAN, CHINESE = "Ein Hund und eine Katze liegen auf dem Sofa.", "一只狗和一只猫躺在草地上。"
FOREIGN = [GERMAN, CHINESE, "Un chien dort sur la table.", "Dos perros en un parque.", "Собака на диване.", "犬"]


@pytest.mark.parametrize("text", FOREIGN, ids=ascii)
def test_other_languages_are_told_and_nothing_is_found_in_them(text):
    assert LEXICON.unknown_language(text) and LEXICON.covering(["forklift", "hardhat"]).unknown_language(text)
    assert find_objects(text) == []


def test_no_english_caption_is_taken_for_another_language(public_data):
    captions = json.loads((public_data / "coco/annotations/captions_val.json").read_text())["annotations"]
    short = ["Frisbee", "Two zebras.", "Pizza, pasta, tiramisu", 'A sign reads "出口".', "A Volkswagen Passat", "1 2 3"]
    assert [text for text in (*short, *(each["caption"] for each in captions)) if foreign_language(text)] == []


def test_a_word_list_reads_the_languages_that_it_has_words_in():
    german, chinese = Lexicon({"dog": ["hund"], "cat": ["katze"]}), Lexicon({"dog": ["狗"], "cat": ["猫"]})
    assert [german.unknown_language(text) is None for text in (GERMAN, CHINESE, "A dog.")] == [True, False, True]
    assert [chinese.unknown_language(text) is None for text in (GERMAN, CHINESE, "A dog.")] == [False, True, True]
    assert metrics.Chair(chinese)([CHINESE], [{"dog"}])["chair_i"] == 50


def test_an_odd_reply_is_named_and_counts_neither_as_clean_nor_as_false():
    benchmark = ChairBenchmark().with_items([Item(name, name, "", None, {"truth": ["dog"]}) for name in "abc"])
    benchmark.lexicon = LEXICON
    outcome = benchmark.score([Reply(text, False) for text in ("A dog.", "A dog and a cat.", GERMAN)])
    assert (outcome.values()["chair_s"], outcome.values()["recall"]) == (50, 100)
    assert "1 of 3 texts are not in English (c; language: de)" in outcome.notes[0]
    assert metrics.Chair()([CHINESE], [{"dog"}])["chair_s"].isnan()
