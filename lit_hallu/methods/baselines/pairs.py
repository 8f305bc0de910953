"""The truthful and the hallucinating answers on which DPO, POVID and Nullu work."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lit_hallu.data.dataset import Dataset
from lit_hallu.data.download import locate
from lit_hallu.data.published.preferences import Preference, read_preferences
from lit_hallu.data.subsets import shuffled
from lit_hallu.errors import UserError
from lit_hallu.files import digest, write_records
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.methods.baselines.editing import Editing
from lit_hallu.methods.mining import Mined, mine, without_false_sentences
from lit_hallu.methods.workload import HALLUCINATING, Workload, mined_captions

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AnswerPair:
    chosen: Exchange
    rejected: Exchange


@dataclass
class PairSource:
    """Files of preferences with the folder of their images; or without files, the model's own captions."""

    preferences: Sequence[str | Path]
    preference_images: str | Path | None
    forget_samples: int | None
    max_samples: int | None
    max_answer_tokens: int
    given: list[Preference] = field(default_factory=list)
    mined: list[Mined] = field(default_factory=list)


class OnPairs(Editing):
    """From files of preferences; or each mined caption, with and without its sentences that name absent objects."""

    source: PairSource

    def check_data(self, data: Dataset) -> None:
        source = self.source
        if not source.preferences:
            return super().check_data(data)
        self.require_bounded(data)  # the guard holds back training photos
        if not source.given:
            paths = [locate(str(place), data.cache) for place in source.preferences]
            read = read_preferences(paths, str(source.preference_images or ""), data.prompt, self.seed)
            read = shuffled(read, lambda each: (each.picture.path.name, each.turns), data.seed, "pairs")
            read = read[: source.max_samples or source.forget_samples]
            data.obtain(each.picture for each in read)
            source.given = [
                each for each in read if each.coco_id not in data.scored_ids and not data.is_scored(each.picture)
            ]
            if left_out := len(read) - len(source.given):
                log.info("%d pairs are about scored images, and so are not trained on.", left_out)
            if not source.given:
                raise UserError("data.preferences holds no pair about an image that is not scored.")

    def data_digest(self, data: Dataset) -> str:
        given = [(each.picture.key, each.turns, each.chosen, each.rejected) for each in self.source.given]
        return digest(given) if given else super().data_digest(data)

    def workload(self, photos: int, answer_tokens: float) -> Workload:
        source = self.source
        captions = 0 if source.preferences else mined_captions(photos, source.forget_samples)
        given = len(source.given) or bool(source.preferences) * (source.max_samples or source.forget_samples or photos)
        pairs = given or min(round(captions * HALLUCINATING), source.max_samples or captions)
        return Workload(captions, given_answers=2 * pairs, reference_images=given, trained_examples=2 * pairs)

    def pairs(self, data: Dataset) -> list[AnswerPair]:
        source, chat, limit = self.source, self.backbone.chat, self.source.max_answer_tokens
        if source.given:
            answers = (
                (
                    Prompt(each.picture, each.turns[-1], each.turns[:-1]),
                    chat.answer(each.chosen),
                    chat.answer(each.rejected),
                )
                for each in source.given
            )
            return [AnswerPair(Exchange(prompt, a[:limit]), Exchange(prompt, b[:limit])) for prompt, a, b in answers]
        source.mined = mine(self.vlm.writer, data, data.corpus(self.held_back(data)).candidates, source.forget_samples)
        pairs = []
        for item in source.mined:
            if (kept := without_false_sentences(item, chat, data.train_lexicon)) and chat.text(kept) != item.caption:
                prompt = item.exchange.prompt
                pairs.append(AnswerPair(Exchange(prompt, kept[:limit]), Exchange(prompt, item.tokens[:limit])))
        if not pairs:
            raise UserError(
                "No training caption has both a true and a false sentence. Use more images, or data.preferences."
            )
        return pairs[: source.max_samples]

    def publish(self, folder: Path) -> None:
        if self.source.mined:
            write_records(folder / "mined.jsonl", (item.record() for item in self.source.mined))
