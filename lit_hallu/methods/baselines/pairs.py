"""The truthful and the hallucinating answers on which DPO, POVID and Nullu work."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_hallu.components import Count
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.download import locate
from lit_hallu.data.published.preferences import Preference, read_preferences
from lit_hallu.data.subsets import shuffled
from lit_hallu.datamodule.mining import Mined, mine, without_false_sentences
from lit_hallu.errors import UserError
from lit_hallu.files import digest
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.methods.baselines.editing import Editing
from lit_hallu.methods.workload import HALLUCINATING, Workload, mined_captions
from lit_hallu.vlm import VLM

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AnswerPair:
    chosen: Exchange
    rejected: Exchange


class OnPairs(Editing):
    """A method that learns from pairs of a truthful and a hallucinating answer.

    Args:
        vlm: the frozen model.
        max_samples: the most pairs.
        preferences: files of pairs, in HA-DPO's or POVID's layout. Without any, a pair is a mined caption without and
            with its sentences that name absent objects.
        preference_images: the folder of those files' images.
        forget_samples: mining stops at this many hallucinating captions.
        max_answer_tokens: where an answer is cut.
        **options: those of the method's other base class.
    """

    def __init__(
        self,
        vlm: VLM,
        max_samples: Count | None = None,
        preferences: Sequence[str | Path] = (),
        preference_images: str | Path | None = None,
        forget_samples: Count | None = None,
        max_answer_tokens: Count = 1024,
        **options: Any,
    ) -> None:
        super().__init__(vlm, **options)
        self.preferences, self.preference_images = preferences, preference_images
        self.max_samples, self.forget_samples, self.max_answer_tokens = max_samples, forget_samples, max_answer_tokens
        self.given: list[Preference] = []
        self.mined: list[Mined] = []

    def check_data(self, data: Dataset) -> None:
        if not self.preferences:
            return super().check_data(data)
        if not self.given:
            paths = [locate(str(place), data.cache) for place in self.preferences]
            read = read_preferences(paths, str(self.preference_images or ""), data.prompt, self.seed)
            read = shuffled(read, lambda each: (each.picture.path.name, each.turns), data.seed, "pairs")
            read = read[: self.max_samples or self.forget_samples]
            data.obtain(each.picture for each in read)
            self.given = [
                each for each in read if each.coco_id not in data.scored_ids and not data.is_scored(each.picture)
            ]
            if left_out := len(read) - len(self.given):
                log.info("%d pairs are about scored images, and so are not trained on.", left_out)
            if not self.given:
                raise UserError("data.preferences holds no pair about an image that is not scored.")

    def data_digest(self, data: Dataset) -> str:
        given = [(each.picture.key, each.turns, each.chosen, each.rejected) for each in self.given]
        return digest(given) if given else super().data_digest(data)

    def workload(self, photos: int, answer_tokens: float) -> Workload:
        captions = 0 if self.preferences else mined_captions(photos, self.forget_samples)
        given = len(self.given) or bool(self.preferences) * (self.max_samples or self.forget_samples or photos)
        pairs = given or min(round(captions * HALLUCINATING), self.max_samples or captions)
        return Workload(captions, given_answers=2 * pairs, reference_images=given, trained_examples=2 * pairs)

    def pairs(self, data: Dataset) -> list[AnswerPair]:
        chat, limit = self.backbone.chat, self.max_answer_tokens
        if self.given:
            pairs = []
            for given in self.given:
                prompt = Prompt(given.picture, given.turns[-1], given.turns[:-1])
                answers = (chat.answer(text)[:limit] for text in (given.chosen, given.rejected))
                pairs.append(AnswerPair(*(Exchange(prompt, answer) for answer in answers)))
            return pairs
        self.mined = mine(self.vlm.writer, data, data.corpus(self.held_back(data)).candidates, self.forget_samples)
        pairs = []
        for item in self.mined:
            if (kept := without_false_sentences(item, chat, data.train_lexicon)) and chat.text(kept) != item.caption:
                prompt = item.exchange.prompt
                pairs.append(AnswerPair(Exchange(prompt, kept[:limit]), Exchange(prompt, item.tokens[:limit])))
        if not pairs:
            raise UserError(
                "No training caption has both a true and a false sentence. Use more images, or data.preferences."
            )
        return pairs[: self.max_samples]

    def records(self) -> list[dict[str, Any]]:
        return [item.record() for item in self.mined]
