"""Thinking is switched off where it can be, and else kept apart from the answer."""

import pytest

from lit_hallu.backbone.loading import thinking
from lit_hallu.backbone.loading.chat import Chat
from lit_hallu.errors import UserError
from tests import tiny_models
from tests.tiny_models import QWEN_IMAGE, chatml, template, thinking_chatml

USER, ASSISTANT, END = "<|im_start|>user\n", "<|im_start|>assistant\n", "<|im_end|>\n"


def chat_of(family, prompts=None):
    processor, config = tiny_models.RECENT[family]()
    processor.chat_template = prompts or processor.chat_template
    return Chat(processor, config.image_token_id, [])


def turns(before_reply, opening):
    return template(QWEN_IMAGE, (USER, END), (ASSISTANT + before_reply, END), ASSISTANT + opening)


@pytest.mark.parametrize(
    ("prompts", "ending", "notes"),
    [
        (chatml(QWEN_IMAGE), "", []),
        (thinking_chatml(QWEN_IMAGE), "<think>\n\n</think>\n\n", [thinking.SWITCHED_OFF]),
        (thinking_chatml(QWEN_IMAGE, switch=False) + "\n", "<think>\n\n</think>\n\n", [thinking.CLOSED]),
        (turns("", "<think>\n"), "<think>\n\n</think>\n\n", [thinking.CLOSED]),
        (turns("<think></think>\n", ""), "<think></think>\n", [thinking.CLOSED]),
        (turns("<think></think>\n", "<think></think>"), "<think></think>\n", [thinking.CLOSED]),
    ],
    ids=["none", "a switch", "always", "dropped from replies", "opened by the model", "a line break after it"],
)
def test_a_prompt_ends_where_the_answer_starts(prompts, ending, notes):
    chat = chat_of("qwen3_5", prompts)
    ids = chat.prompt(["Describe it."], None)
    assert chat.tokenizer.decode(ids) == f"{USER}Describe it.{END}{ASSISTANT}{ending}"
    assert chat.inputs(None)["input_ids"][0].tolist() == ids
    assert [chat.tokenizer.decode([token]) for token in chat.yes_no] == ["Yes", "No"]
    assert chat.tokenizer.decode(chat.answer("a dog")) == "a dog<|im_end|>"
    assert chat.notes == notes


def test_one_token_for_yes_and_no_is_refused():
    with pytest.raises(UserError, match="Yes and No both start with"):
        _ = chat_of("qwen3_5", turns("Answer: ", "")).yes_no


@pytest.mark.parametrize(
    ("family", "start", "end"), [("qwen3_5", "<think>", "</think>"), ("gemma4", "<|channel>thought\n", "<channel|>")]
)
@pytest.mark.parametrize("opened", [True, False])
def test_a_thought_in_a_reply_is_not_part_of_its_text(family, start, end, opened):
    """Gemma's marks are special tokens, which decoding drops."""
    chat = chat_of(family)
    thought = chat.tokenizer.encode(f"{start * opened}a cat or a bus", add_special_tokens=False)
    tokens = [*thought, chat.tokenizer.convert_tokens_to_ids(end), *chat.answer("There is a dog")]
    assert (chat.text(tokens), chat.cut_off_thinking(tokens)) == ("There is a dog", False)
    pieces = [chat.text(tokens)[first:last] for first, last in chat.offsets(tokens)]
    assert (len(pieces), "".join(pieces[: len(thought)]), pieces[-2]) == (len(tokens), "", " dog")
    assert (chat.text(thought), chat.cut_off_thinking(thought)) == (("", True) if opened else ("a cat or a bus", False))
