"""The unlearning and retain mix: mined captions with tokens to forget, and answers to retain."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from lit_hallu.backbone import Backbone
from lit_hallu.components import Amount, Component, Count, Whole
from lit_hallu.data.corpus import Conversation, Corpus
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Photo
from lit_hallu.data.pictures import Picture
from lit_hallu.datamodule.batching import TrainingSet
from lit_hallu.datamodule.mining import Mined, checked_mentions, mine, with_samples, without_false_sentences
from lit_hallu.datamodule.tokens import Average, MixSample, read_tokens
from lit_hallu.errors import UserError
from lit_hallu.messages import Exchange, Prompt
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
class UnlearningMix(Component):
    """An unlearning sample for each caption that names an absent object, and retain samples to go with them.

    Args:
        forget_samples: mining stops at this many hallucinating captions.
        retain_ratio: retain samples for each of those.
        retain: the text to retain: the data's "references", or the model's "own" captions without their false
            sentences. "auto" takes references if they are instructions, since one-line captions teach short replies.
        max_answer_tokens: where a reference answer is cut.
        samples: sampled captions of each photo that are mined, beside the greedy one.
        seed: of the order of the samples, and of sampled captions.
        questions: also retain the right yes/no answer about each class that a hallucinating caption names. The paper
            does not; without it, captions alone hardly move a small model's answers.
        batch_size: samples in a batch, over all ranks together.
        average: "sample" weighs tokens for a mean within each sample and then over the samples, as Obliviate's
            authors do. "batch" weighs them for a mean over all of a batch's tokens, which makes the forget term about
            1 + `retain_ratio` times larger.
    """

    forget_samples: Count | None = None
    retain_ratio: Amount = 4.0
    retain: Retain = "auto"
    max_answer_tokens: Count = 1024
    samples: Whole = 0
    seed: Whole = 0
    questions: bool = False
    batch_size: Count = 16
    average: Average = "sample"

    def __post_init__(self) -> None:
        self.mined: list[Mined] = []
        self.examples: list[MixSample] = []
        self.exchanges: dict[str, Exchange] = {}  # by the cache keys that the examples hold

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
        """Mine the training photos that are not `held_back`, and make the samples."""
        corpus = data.corpus(held_back)
        candidates = with_samples(corpus.candidates, self.samples, self.seed)
        self.mined = mine(backbone, data, candidates, self.forget_samples)
        if not (false := [item for item in self.mined if item.spans]):
            raise nothing_to_forget(len(self.mined))
        self.examples, self.exchanges = [], {}

        def register(exchange: Exchange) -> str:
            self.exchanges[key := backbone.states_key(exchange)] = exchange
            return key

        for answers, item in itertools.zip_longest(self._retained(backbone, data, corpus, false), false):
            if item and self.questions:
                answers = [*answers, *question_exchanges(item, backbone, data)]
            keys, size = tuple(map(register, answers)), sum(len(each.answer) for each in answers)
            self.examples.append(MixSample(keys, size, *((register(item.exchange), item.forget_at) if item else ())))
        log.info("%d of %d captions hallucinate, and give %d samples.", len(false), len(self.mined), len(self.examples))

    def cached(self, backbone: Backbone) -> TrainingSet[MixSample]:
        """Put the samples' final states into the cache, from which the set then reads a `TokenBatch` at a time."""
        backbone.cache_states(list(self.exchanges.values()))
        kinds = [bool(sample.forget) for sample in self.examples]
        collate = partial(read_tokens, store=backbone.store, average=self.average)
        return TrainingSet(self.examples, kinds, self.batch_size, self.seed, collate=collate)

    def pictures(self) -> list[Picture | None]:
        return [exchange.prompt.picture for exchange in self.exchanges.values()]

    def sizes(self) -> dict[str, int]:
        unlearning = sum(bool(sample.forget) for sample in self.examples)
        return {
            "captions": len(self.mined),
            "unlearning_samples": unlearning,
            "retain_samples": len(self.examples) - unlearning,
            "forget_tokens": sum(len(sample.forget_at) for sample in self.examples),
            "retain_tokens": sum(sample.retain_tokens for sample in self.examples),
        }

    def notes(self) -> list[str]:
        sizes, notes = self.sizes(), []
        if (mined := sizes["unlearning_samples"]) < (self.forget_samples or 0):
            notes.append(f"Only {mined} of {self.forget_samples} unlearning samples could be mined.")
        if self.retain_ratio and not sizes["retain_samples"]:
            notes.append("No training caption had a true sentence to retain.")
        return notes
