"""The verifiers that look inside the model, against transformers' own attention weights and states."""

import pytest
import torch
import transformers as tf

from lit_hallu.checking.internal import InternalConfidence, Pas, Position, Svar
from lit_hallu.checking.signals import Query
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange, Prompt, Reply
from lit_hallu.objects.lexicon import Mention
from speed.whole_model import teacher_forced

TEXTS = ("dog and a cat", "There is a dog near the bus", "a cat")


def queries_of(backbone, pictures):
    """Two replies share a photo and a prompt. The first starts with its word."""
    return [
        Query(
            Prompt(picture, "Describe it."),
            Reply(text, False, backbone.chat.answer(text)),
            Mention(text.index(word), text.index(word) + 3, word, word),
        )
        for picture, text, word in zip(
            (pictures[0], pictures[0], pictures[1]), TEXTS, ("dog", "bus", "cat"), strict=True
        )
    ]


@pytest.mark.parametrize("family", ["qwen2_vl", "gemma3", "lfm2_vl"])
@torch.no_grad()
def test_they_equal_their_definitions(family, backbone_of, tiny, pictures):
    backbone = backbone_of(family)
    model = tf.AutoModelForImageTextToText.from_pretrained(tiny(family), attn_implementation="eager")
    queries, language, chat = queries_of(backbone, pictures), model.get_decoder(), backbone.chat
    found = [each.bind(backbone)(queries) for each in (Svar(first_layer=0, last_layer=1), Pas(), InternalConfidence())]
    states = []
    for block in language.layers:
        block.register_forward_hook(lambda _, __, out: states.append((out[0] if isinstance(out, tuple) else out)[0]))
    for query, (svar, pas, confidence) in zip(queries, zip(*found, strict=True), strict=True):
        tokens, before = query.reply.tokens, query.reply.text[: query.mention.start]
        place = len(chat.answer(before)) - 1 if before else 0
        inputs = teacher_forced(chat, Exchange(query.prompt, tokens[: place + 1]))
        states.clear()
        rows = torch.stack([each[0, :, -1].mean(0) for each in model(**inputs, output_attentions=True).attentions])
        image = inputs["input_ids"][0] == chat.image_token
        assert svar == pytest.approx(float(rows[:, image].sum(1).mean()), abs=1e-4)
        assert pas == pytest.approx(1 - float(rows[0, len(image) - place :].sum()), abs=1e-4)
        norm = getattr(language, "norm", None) or language.embedding_norm
        lens = model.lm_head(norm(torch.stack(states)[:, image])).softmax(2)
        assert confidence == pytest.approx(float(lens[..., chat.within_sentence(query.mention.word)].max()), abs=1e-3)


def test_position_ranks_by_place_and_an_unfitted_threshold_is_named(backbone_of, pictures):
    backbone = backbone_of("llava")
    first, late, early = Position().bind(backbone)(queries_of(backbone, pictures))
    assert first > early > late
    assert "not fitted" in Pas().notes()[0] and not Pas(threshold=0.6).notes()
    with pytest.raises(UserError, match="No layer between"):
        Svar(first_layer=0.9, last_layer=0.1).bind(backbone)(queries_of(backbone, pictures))
