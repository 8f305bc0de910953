"""Best-of-N with LPFV from a cold cache, against the authors' way.

Theirs is one `generate` for an image's candidates, then a whole forward pass, image included, for each mention.
"""

from functools import partial
from typing import Any

import torch

from lit_hallu.backbone import Backbone
from lit_hallu.checking.verifiers import ONE_WORD
from lit_hallu.commands.config import build
from lit_hallu.data.published.word_lists import load_lexicon
from lit_hallu.messages import Exchange, Prompt
from speed import whole_model
from speed.bench import cold, prepare
from speed.ratio import Ratio, timed

DEFAULTS = "data.max_val=2 caption.max_new_tokens=128"
_AS_PUBLISHED = ("verify.method=lpfv", "extract.mode=predefined", "model.dtype=float32")


def _confidence(model: Any, backbone: Backbone, prompt: Prompt, word: str) -> float:
    tokens = backbone.chat.answer(word.capitalize())[:-1]
    inputs = backbone.engine.place(
        whole_model.teacher_forced(backbone.chat, Exchange(Prompt(prompt.picture, ONE_WORD), tokens))
    )
    top = model(**inputs, use_cache=False, logits_to_keep=len(tokens)).logits[0].topk(50)
    chosen = top.indices == torch.tensor(tokens, device=model.device)[:, None]
    return float((top.values.softmax(1) * chosen).sum(1).prod())


@torch.no_grad()
def compare(*arguments: str) -> list[Ratio]:
    settings, backbone, data = prepare(DEFAULTS, [*arguments, *_AS_PUBLISHED])
    decoder, limit = build.component(settings, "decoder", "best_of_n"), data.max_new_tokens
    lexicon = load_lexicon(decoder.extractor.lexicon, data.cache)
    prompts = [Prompt(photo.picture, data.prompt) for photo in data.val_photos]
    with cold(backbone, prompts[0].picture) as empty:
        replies, ours = timed(partial(decoder.bind(empty).generate, prompts, limit))

    model = whole_model.load(backbone, prompts[0])
    sampling = {"do_sample": True, "temperature": decoder.temperature, "top_k": decoder.top_k}

    def as_published() -> int:
        mentions = 0
        for prompt, reply in zip(prompts, replies, strict=True):
            assert prompt.picture
            inputs = backbone.engine.place(backbone.chat.inputs(prompt.picture.open(), prompt.turns))
            model.generate(**inputs, **sampling, num_return_sequences=decoder.n, max_new_tokens=limit)
            # Their random numbers give other captions. Verifying ours makes the work and the results comparable.
            for candidate in reply.details["candidates"]:
                for mention in lexicon.mentions(candidate["text"]):
                    mentions += 1
                    expected = _confidence(model, backbone, prompt, mention.word)
                    torch.testing.assert_close(candidate["objects"][mention.word], expected, rtol=1e-2, atol=1e-7)
        return mentions

    mentions, theirs = timed(as_published)
    size = f"{len(prompts)} images, {mentions} mentions"
    return [Ratio(f"Best-of-{decoder.n} with LPFV", "the authors' way", size, ours, theirs)]
