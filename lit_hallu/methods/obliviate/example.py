"""One training caption, before and after unlearning, so that a reader sees what the training did."""

from collections.abc import Sequence
from typing import Any

from lit_hallu.backbone import Backbone, Head
from lit_hallu.data.photos import Photo
from lit_hallu.datamodule.mining import Mined, checked_mentions, prompt_of
from lit_hallu.objects.lexicon import Lexicon


def _marked(caption: str, photo: Photo, lexicon: Lexicon) -> str:
    """The caption, with each absent object in [[double brackets]]."""
    truth = photo.truth(lexicon)
    for each in reversed(checked_mentions(caption, photo, lexicon)):
        if each.name not in truth:
            caption = f"{caption[: each.start]}[[{caption[each.start : each.end]}]]{caption[each.end :]}"
    return caption


def unlearning_example(
    mined: Sequence[Mined], backbone: Backbone, head: Head, lexicon: Lexicon, max_new_tokens: int
) -> dict[str, Any]:
    """Of the first mined caption that hallucinates, whatever the training has made of it."""
    item = next(each for each in mined if each.spans)
    (reply,) = backbone.generate([prompt_of(item.candidate)], max_new_tokens, head, "Example")
    photo = item.candidate.reference.photo
    stored = backbone.store[backbone.states_key(item.exchange)]

    def probability(of_head: Head, places: list[int]) -> float:
        log_probs = of_head(stored["states"][places]).log_softmax(1).cpu()
        return float(log_probs.gather(1, stored["tokens"][places, None]).sum().exp())

    return {
        "image": photo.picture.path.name,
        "before": _marked(item.caption, photo, lexicon),
        "spans": [
            {
                "text": span["text"],
                "before": probability(backbone.head, span["token_indices"]),
                "after": probability(head, span["token_indices"]),
            }
            for span in item.spans
        ],
        "after": _marked(reply.text, photo, lexicon),
    }
