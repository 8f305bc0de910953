"""Turn mined captions and the retain set into samples of answers to retain and tokens to forget."""

import itertools
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from lit_hallu.backbone import Backbone
from lit_hallu.data.corpus import Conversation, Corpus
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Photo
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError
from lit_hallu.files import write_records
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.methods.mining import Mined, checked_mentions, mine, with_samples, without_false_sentences
from lit_hallu.methods.obliviate.mix import MixSample
from lit_hallu.methods.workload import HALLUCINATING, Workload, mined_captions
from lit_hallu.objects.answers import question
from lit_hallu.objects.class_names import spoken

log = logging.getLogger(__name__)

Retain = Literal["auto", "references", "own"]


def retains_own(retain: Retain, data: Dataset, corpus: Corpus) -> bool:
    """Whether the text to retain is the model's own. Reference captions are one line long, and teach that."""
    if retain == "own" and data.released:
        raise UserError("data.released brings its own text to retain, so it cannot go with data.retain=own.")
    if retain == "references" and not (corpus.retain or data.instructions or data.released):
        raise UserError("data.retain=references needs captions in the training split, or data.instructions.")
    return retain == "own" or (retain == "auto" and not (data.instructions or data.released))


def reference_exchanges(conversation: Conversation, backbone: Backbone, max_tokens: int) -> list[Exchange]:
    """One for each of its answers."""
    turns, picture = conversation.turns, conversation.photo.picture
    return [
        Exchange(Prompt(picture, turns[at], turns[:at]), backbone.chat.answer(turns[at + 1])[:max_tokens])
        for at in range(0, len(turns) - 1, 2)
    ]


def own_exchanges(item: Mined, backbone: Backbone, data: Dataset) -> list[Exchange]:
    """If every sentence of the caption is false, what comes before its first forget span; and that may be nothing."""
    tokens = without_false_sentences(item, backbone.chat, data.train_lexicon) or item.tokens[: item.forget_at[0]]
    return [Exchange(item.exchange.prompt, tokens)] if tokens else []


def question_exchanges(item: Mined, backbone: Backbone, data: Dataset) -> list[Exchange]:
    """For each class that the caption names, POPE's question and the first token of its right answer."""
    photo, lexicon = item.candidate.reference.photo, data.train_lexicon
    truth, (yes, no) = photo.truth(lexicon), backbone.chat.yes_no
    return [
        Exchange(Prompt(photo.picture, question(spoken(name))), (yes if name in truth else no,))
        for name in dict.fromkeys(each.name for each in checked_mentions(item.caption, photo, lexicon))
    ]


def nothing_to_forget(captions: int) -> UserError:
    return UserError(
        f"Nothing to forget: none of the {captions} training captions names an absent object. "
        "Use more images, sampled captions (data.samples), or longer ones (caption.max_new_tokens)."
    )


@dataclass
class UnlearningSet:
    """`fill` makes the unlearning samples, `retain_ratio` retain samples for each, and their keys' `exchanges`."""

    forget_samples: int | None
    retain_ratio: float
    retain: Retain
    max_answer_tokens: int
    samples_of_a_photo: int = 0  # sampled captions that are mined, beside the greedy one
    seed: int = 0
    questions: bool = False  # whether an unlearning sample also retains its `question_exchanges`
    mined: list[Mined] = field(default_factory=list)
    samples: list[MixSample] = field(default_factory=list)
    exchanges: dict[str, Exchange] = field(default_factory=dict)

    def check(self, data: Dataset, held_back: Sequence[Photo]) -> None:
        retains_own(self.retain, data, data.corpus(held_back))

    def _repeated(self, pool: Sequence[object], unlearning: int) -> list[int]:
        size = round(self.retain_ratio * unlearning)
        if size > len(pool):
            log.info("The ratio asks for %d retain samples and there are %d, so some are repeated.", size, len(pool))
        return list(itertools.islice(itertools.cycle(range(len(pool))), size))

    def _retained(self, backbone: Backbone, data: Dataset, corpus: Corpus, false: list[Mined]) -> list[list[Exchange]]:
        """The answers of each unlearning sample, and then those of the retain samples."""
        if retains_own(self.retain, data, corpus):
            own = [own_exchanges(item, backbone, data) for item in false]
            clean = [[item.exchange] for item in self.mined if not item.spans] or list(filter(None, own))
            return own + [clean[at] for at in self._repeated(clean, len(false))]
        references = [item.candidate.reference for item in false]
        used = set(references)
        pool = [conversation for conversation in corpus.retain if conversation not in used] or references
        conversations = references + [pool[at] for at in self._repeated(pool, len(false))]
        data.obtain(item.photo.picture for item in conversations if item.photo.picture.url)
        return [reference_exchanges(each, backbone, self.max_answer_tokens) for each in conversations]

    def fill(self, backbone: Backbone, data: Dataset, held_back: Sequence[Photo]) -> None:
        corpus = data.corpus(held_back)
        candidates = with_samples(corpus.candidates, self.samples_of_a_photo, self.seed)
        self.mined = mine(backbone, data, candidates, self.forget_samples)
        if not (false := [item for item in self.mined if item.spans]):
            raise nothing_to_forget(len(self.mined))
        self.samples, self.exchanges = [], {}

        def register(exchange: Exchange) -> str:
            self.exchanges[key := backbone.states_key(exchange)] = exchange
            return key

        for answers, item in itertools.zip_longest(self._retained(backbone, data, corpus, false), false):
            if item and self.questions:
                answers = [*answers, *question_exchanges(item, backbone, data)]
            keys, size = tuple(map(register, answers)), sum(len(each.answer) for each in answers)
            self.samples.append(MixSample(keys, size, *((register(item.exchange), item.forget_at) if item else ())))
        log.info(
            "%d of %d captions hallucinate. Training on %d samples.", len(false), len(self.mined), len(self.samples)
        )

    def pictures(self) -> list[Picture | None]:
        return [exchange.prompt.picture for exchange in self.exchanges.values()]

    def sizes(self) -> dict[str, int]:
        unlearning = sum(bool(sample.forget) for sample in self.samples)
        return {
            "captions": len(self.mined),
            "unlearning_samples": unlearning,
            "retain_samples": len(self.samples) - unlearning,
            "forget_tokens": sum(len(sample.forget_at) for sample in self.samples),
            "retain_tokens": sum(sample.retain_tokens for sample in self.samples),
        }

    def notes(self) -> list[str]:
        mined, wanted = self.sizes()["unlearning_samples"], self.forget_samples or 0
        notes = [f"Only {mined} of {wanted} unlearning samples could be mined."] * (mined < wanted)
        lacks_retain = self.retain_ratio and not self.sizes()["retain_samples"]
        return notes + ["No training caption had a true sentence to retain."] * bool(lacks_retain)

    def publish(self, folder: Path) -> None:
        if self.mined:
            write_records(folder / "mined.jsonl", (item.record() for item in self.mined))


def unlearning_workload(unlearning: UnlearningSet, photos: int, answer_tokens: float) -> Workload:
    """`answer_tokens` is 0 if the data has no instructions, and the model's own captions are retained."""
    captions = mined_captions(photos * (1 + unlearning.samples_of_a_photo), unlearning.forget_samples)
    captioned = min(captions, photos)  # every photo has its greedy caption before any has a sampled one
    false = round(captions * HALLUCINATING)
    samples = round(false * (1 + unlearning.retain_ratio))
    return Workload(
        captions=captioned,
        samples=math.ceil(captions / max(captioned, 1)) - 1 if captions else 0,
        given_answers=samples if answer_tokens else false,
        reference_images=samples - false if answer_tokens else 0,
        trained_samples=samples,
    )
