"""Caption the training images, and find the tokens to forget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from lit_hallu.backbone import Backbone
from lit_hallu.backbone.loading import Chat
from lit_hallu.data.corpus import Candidate
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Photo
from lit_hallu.errors import UserError
from lit_hallu.messages import Draw, Exchange, Prompt
from lit_hallu.objects.lexicon import Lexicon, Mention
from lit_hallu.objects.spans import forget_spans, tokens_in, units

Asked = TypeVar("Asked")
Captioned = TypeVar("Captioned")

_SMALLEST_ROUND, _LARGEST_ROUND = 16, 2048  # the second for each rank
_TEMPERATURE, _TOP_K = 1.0, 50  # the model's own distribution, so that retaining its samples does not sharpen it
_CLOSING_TOKENS = 2  # a released mask may or may not cover the end token and the newline after it


@dataclass(frozen=True)
class Mined:
    """A caption of the untouched model, with its `spans` that name an absent object."""

    candidate: Candidate
    caption: str
    tokens: tuple[int, ...]
    spans: tuple[dict[str, Any], ...]

    @property
    def forget_at(self) -> tuple[int, ...]:
        return tuple(sorted({index for span in self.spans for index in span["token_indices"]}))

    @property
    def exchange(self) -> Exchange:
        return Exchange(replace(prompt_of(self.candidate), draw=None), self.tokens)

    def record(self) -> dict[str, Any]:
        return {
            "image_id": self.candidate.reference.image_id,
            "prompt": self.candidate.prompt,
            "sample": self.candidate.sample and self.candidate.sample[1],
            "caption": self.caption,
            "spans": self.spans,
            "token_ids": self.tokens,
        }


def prompt_of(candidate: Candidate) -> Prompt:
    draw = Draw(_TEMPERATURE, _TOP_K, *candidate.sample) if candidate.sample else None
    return Prompt(candidate.reference.photo.picture, candidate.prompt, draw=draw)


def with_samples(candidates: Sequence[Candidate], samples: int, seed: int) -> list[Candidate]:
    """The requests for greedy captions, then each photo's first sampled one, then each photo's second, and so on."""
    asked = [each for each in candidates if each.caption is None]
    return [*candidates, *(replace(each, sample=(seed, number)) for number in range(samples) for each in asked)]


def checked_mentions(caption: str, photo: Photo, lexicon: Lexicon) -> list[Mention]:
    """The mentions that the photo's annotations show to be true or false."""
    unchecked = photo.unknown(lexicon)
    return [mention for mention in lexicon.mentions(caption) if mention.name not in unchecked]


def mark(candidate: Candidate, tokens: tuple[int, ...], chat: Chat, lexicon: Lexicon) -> Mined:
    caption, photo = chat.text(tokens), candidate.reference.photo
    false_spans = forget_spans(caption, checked_mentions(caption, photo, lexicon), photo.truth(lexicon))
    offsets = chat.offsets(tokens) if false_spans else []
    spans = tuple(
        {
            "text": caption[span.start : span.end],
            "objects": span.names,
            "start": span.start,
            "end": span.end,
            "token_indices": tokens_in(span.start, span.end, offsets),
        }
        for span in false_spans
    )
    return Mined(candidate, caption, tokens, spans)


def _from_mask(candidate: Candidate, caption: str, chat: Chat) -> Mined:
    tokens = chat.answer(caption)
    if not 0 <= len(candidate.mask) - len(tokens[:-1]) <= _CLOSING_TOKENS:
        raise UserError(
            f"The mask for image {candidate.reference.image_id} has {len(candidate.mask)} entries, but this model "
            f"makes {len(tokens) - 1} tokens of its caption. A mask fits one tokenizer only: the authors' is Qwen2's. "
            "For another model, mine its own captions with data.instructions."
        )
    at = [index for index, flag in enumerate(candidate.mask[: len(tokens)]) if flag]
    span = {"text": chat.text([tokens[index] for index in at]), "token_indices": at}
    return Mined(candidate, caption, tokens, (span,) if at else ())


def _mine_round(candidates: Sequence[Candidate], backbone: Backbone, data: Dataset) -> list[Mined]:
    data.obtain(picture for item in candidates if (picture := item.reference.photo.picture).url)
    given = [_from_mask(item, item.caption, backbone.chat) for item in candidates if item.caption is not None]
    asked = [item for item in candidates if item.caption is None]
    if not asked:
        return given
    sampled = any(item.sample for item in asked)  # a greedy reply leaves its states in the cache anyway
    replies = backbone.generate(list(map(prompt_of, asked)), data.max_new_tokens, label="Mining", keep_states=sampled)
    lexicon = data.train_lexicon
    return given + [
        mark(item, reply.tokens, backbone.chat, lexicon)
        for item, reply in zip(asked, replies, strict=True)
        if not lexicon.unknown_language(reply.text)  # it would pass for clean
    ]


def mine(backbone: Backbone, data: Dataset, candidates: Sequence[Candidate], wanted: int | None) -> list[Mined]:
    """Caption training photos, and mark the spans that name an absent object. Clean captions are returned too.

    Args:
        backbone: the model that writes the captions.
        data: the data set, which gives the word list and the token limit.
        candidates: the requests for captions, such as `data.corpus(held_back).candidates`.
        wanted: mining stops at this many hallucinating captions. None captions all candidates.
    """
    caption = partial(_mine_round, backbone=backbone, data=data)
    return mine_in_rounds(candidates, caption, lambda item: bool(item.spans), wanted, backbone.ranks.size)


def mine_in_rounds(
    requests: Sequence[Asked],
    caption: Callable[[Sequence[Asked]], list[Captioned]],
    hallucinates: Callable[[Captioned], bool],
    wanted: int | None,
    ranks: int,
) -> list[Captioned]:
    """Every caption up to the one that completes `wanted` hallucinating ones."""
    mined = []
    asked = hallucinating = 0
    while asked < len(requests):
        size = round_size(wanted and wanted - hallucinating, ranks) or len(requests)
        for item in caption(requests[asked : asked + size]):
            mined.append(item)
            hallucinating += hallucinates(item)
            if hallucinating == wanted:
                return mined
        asked += size
    return mined


def round_size(missing: int | None, ranks: int) -> int | None:
    """Images between two looks at whether there are enough samples: few if few are missing. None for no limit."""
    return missing and min(max(2 * missing, _SMALLEST_ROUND), _LARGEST_ROUND * ranks)


def without_false_sentences(item: Mined, chat: Chat, lexicon: Lexicon) -> tuple[int, ...]:
    """The caption's tokens, but for those of each sentence that names an absent object."""
    if not item.spans:
        return item.tokens
    photo, text = item.candidate.reference.photo, item.caption
    allowed = photo.truth(lexicon) | photo.unknown(lexicon)
    false = [(start, end) for start, end in units(text, "sentence") if not lexicon.named([text[start:end]]) <= allowed]
    kept = "".join(char for at, char in enumerate(text) if not any(start <= at < end for start, end in false)).strip()
    end = None if item.tokens[-1] in chat.stop_tokens else -1  # a reply that was cut off still has no end token
    return chat.answer(kept)[:end] if kept else ()
