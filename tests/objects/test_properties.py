"""Properties of mentions, sentences and answers, on any text."""

import json

from hypothesis import given
from hypothesis import strategies as st

from lit_hallu.checking.extraction import parse_objects
from lit_hallu.objects.answers import parse_yes_no
from lit_hallu.objects.lexicon import BUILTIN, Lexicon
from lit_hallu.objects.open_vocabulary import find_objects
from lit_hallu.objects.spans import units

LEXICON = Lexicon.read(BUILTIN)
PIECES = [*LEXICON.classes, "yes", "no", "not", "There is a", " ", " ", ".", ",", "\n", "**", "-", "3.5", "[", '"', "]"]
PIECES += [": ", "?", "{", "}", '{"dog": ', "# ", "\n- ", "|", "\n|-|-|\n", "```", "<", ">", "\\", "\r", "\0"]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join)


@given(texts)
def test_mentions_are_in_order_apart_and_name_their_class_on_their_own(text):
    mentions = LEXICON.mentions(text)
    edges = [edge for mention in mentions for edge in (mention.start, mention.end)]
    assert edges == sorted(set(edges))
    assert all(LEXICON.named([text[each.start : each.end]]) == {each.name} for each in mentions)


@given(texts, st.sampled_from(sorted(LEXICON.classes)), st.sampled_from([str.lower, str.upper, str.title]), texts)
def test_a_class_between_marks_is_found_whatever_surrounds_it(before, name, case, after):
    start = len(before) + 2
    found = [(each.start, each.end, each.name) for each in LEXICON.mentions(f"{before}, {case(name)}.{after}")]
    assert (start, start + len(name), name) in found


@given(texts, st.sampled_from(["sentence", "clause"]))
def test_units_add_up_to_the_text_and_cut_no_mention(text, kind):
    found = units(text, kind)
    assert "".join(text[start:end] for start, end in found) == text
    assert all(any(start <= each.start and each.end <= end for start, end in found) for each in LEXICON.mentions(text))


@given(
    st.booleans(), st.sampled_from(["{}.", " **{}**\n", "{}!", '"{}".']), st.sampled_from([str.lower, str.upper]), texts
)
def test_a_plain_first_answer_decides_whatever_follows(yes, frame, case, rest):
    assert parse_yes_no(frame.format(case("yes" if yes else "no")) + rest) is yes


@given(texts)
def test_a_verdict_does_not_depend_on_space_around_the_reply(text):
    assert parse_yes_no(f" \n{text}\r\n") is parse_yes_no(text)


@given(st.lists(st.sampled_from(["dog", "cat", "bus"]), unique=True), st.text(st.characters(exclude_characters="[]")))
def test_a_list_of_objects_is_found_in_any_chatter(names, chatter):
    assert parse_objects(f"{chatter}{json.dumps(names)}{chatter}") == names


@given(texts)
def test_open_vocabulary_mentions_are_in_order_apart_and_as_written(text):
    mentions = find_objects(text)
    edges = [edge for mention in mentions for edge in (mention.start, mention.end)]
    assert edges == sorted(edges)
    assert all(text[each.start : each.end].lower() == each.word and each.name for each in mentions)
