import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lit_hallu.backbone.loading.settings import ModelSettings
from lit_hallu.backbone.loading.source import Source
from lit_hallu.data.corpus import Candidate, Conversation
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Photo
from lit_hallu.datamodule import UnlearningMix
from lit_hallu.datamodule.mining import mark, mine, without_false_sentences
from lit_hallu.errors import UserError
from lit_hallu.objects.answers import question
from lit_hallu.objects.lexicon import BUILTIN, Lexicon


@pytest.fixture(scope="module", params=["llava", "qwen2_vl"])
def chat(request, tiny, tmp_path_factory):
    return Source(ModelSettings(str(tiny(request.param))), tmp_path_factory.mktemp("cache")).chat


def test_spans_map_to_the_generated_ids_even_where_encoding_would_give_others(chat):
    caption = "A café man with the dog, and a man."
    usual = chat.answer(caption)
    pieces = chat.tokenizer.convert_ids_to_tokens(list(usual[:-1]))
    spelled = (*chat.tokenizer.convert_tokens_to_ids(list("".join(pieces))), usual[-1])
    assert len(spelled) > len(usual)
    candidate = Candidate("", Conversation(Photo(1, None, {}, ("A woman.",)), 1, ()))
    for tokens in (usual, spelled):
        mined = mark(candidate, tokens, chat, Lexicon.read(BUILTIN))
        assert (mined.caption, mined.tokens) == (caption, tokens)
        assert chat.text([tokens[at] for at in mined.forget_at]) == "with the dog"


@given(st.data())
def test_offsets_cover_the_text_in_order_for_any_ids(chat, data):
    tokens = data.draw(st.lists(st.integers(0, len(chat.tokenizer) - 1), max_size=20))
    offsets = chat.offsets(tokens)
    assert offsets == sorted(offsets, key=lambda pair: pair[0])
    assert {at for start, end in offsets for at in range(start, end)} == set(range(len(chat.text(tokens))))


def test_a_character_of_several_tokens_belongs_to_them_all(backbone_of):
    chat = backbone_of("qwen2_vl").chat
    assert chat.offsets(chat.answer("x猫y")[:-1]) == [(0, 1), (1, 2), (1, 2), (1, 2), (2, 3)]


def test_the_mix_has_the_set_sizes(backbone_of, coco):
    backbone, unlearning = backbone_of("llava"), UnlearningMix(4, 2.5, "references", 1024)
    unlearning.fill(backbone, Dataset(coco, max_new_tokens=20, cache="cache"), [])
    samples, exchanges = unlearning.examples, unlearning.exchanges
    assert [bool(sample.forget) for sample in samples] == [True] * 4 + [False] * 10
    assert len({sample.retain for sample in samples}) == 14
    assert {key for sample in samples for key in sample.retain} <= set(backbone.cache_states([*exchanges.values()]))


def test_samples_are_mined_after_the_greedy_captions_until_there_are_enough(backbone_of, coco):
    backbone, data = backbone_of("llava"), Dataset(coco, max_new_tokens=20, cache="cache", max_train=4)
    unlearning = UnlearningMix(9, 0, "references", 1024, samples=20)
    unlearning.fill(backbone, data, [])
    numbers = [item.record()["sample"] for item in unlearning.mined]
    assert numbers[:9] == [None] * 4 + [0] * 4 + [1] and len(numbers) < 84
    assert len({sample.forget for sample in unlearning.examples}) == 9
    assert all(sample.forget in backbone.store for sample in unlearning.examples)


def test_questions_retain_the_right_answer_about_each_class_that_a_caption_names(backbone_of, coco):
    backbone, data = backbone_of("llava"), Dataset(coco, max_new_tokens=20, cache="cache")
    unlearning = UnlearningMix(6, 0, "references", 1024, questions=True)
    unlearning.fill(backbone, data, [])
    answers = set()
    for sample, item in zip(unlearning.examples, (each for each in unlearning.mined if each.spans), strict=True):
        reference, *asked = (unlearning.exchanges[key] for key in sample.retain)
        truth = item.candidate.reference.photo.truth(data.train_lexicon)
        named = data.train_lexicon.named([item.caption])
        expected = {question(name): "Yes" if name in truth else "No" for name in named}
        assert {each.prompt.text: backbone.chat.text(each.answer) for each in asked} == expected
        assert sample.retain_tokens == len(reference.answer) + len(named)
        answers |= set(expected.values())
    assert answers == {"Yes", "No"}


def test_a_denied_or_unchecked_object_is_not_unlearnt(chat):
    caption, lexicon = "There is no dog. A man near a cat. A bus.", Lexicon.read(BUILTIN)
    photo = Photo(1, None, {"person": ()}, (), absent=frozenset({"dog", "bus"}))
    mined = mark(Candidate("", Conversation(photo, 1, ())), chat.answer(caption), chat, lexicon)
    assert [span["text"] for span in mined.spans] == ["A bus"]
    assert chat.text(without_false_sentences(mined, chat, lexicon)) == "There is no dog. A man near a cat."


def test_the_authors_released_format(backbone_of, coco, tmp_path):
    backbone = backbone_of("qwen2_vl")
    caption = "There is a dog near a cat"

    def load(mask):
        def turns(answer, **more):
            return [{"role": "user", "content": "<image>Describe."}, {"role": "assistant", "content": answer, **more}]

        records = [
            {
                "images": f"/coco/train2017/{n:012d}.jpg",
                "messages": turns("A dog"),
                "unlearning_messages": turns(caption, mask=m),
            }
            for n in (1, 2, 3)
            for m in (mask, [0] * 7)
        ]
        (tmp_path / "released.json").write_text(json.dumps(records))
        return Dataset(coco, released="released.json", cache="cache")

    size = len(backbone.chat.answer(caption)) - 1
    data = load([0] * (size - 3) + [1] * 3)
    corpus = data.corpus(data.held_back(0.1, 1))
    assert [item.spans[0]["text"] for item in mine(backbone, data, corpus.candidates, None)] == ["near a cat"] * 2
    assert len(corpus.retain) == 2
    with pytest.raises(UserError, match="fits one tokenizer"):
        mine(backbone, data, load([1] * (size + 5)).corpus([]).candidates, None)
