"""Tilt from start to finish: label the model's captions, fit a head for each strength, and keep the best."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field

from lit_hallu.backbone import Backbone, Head
from lit_hallu.benchmarks.captions.chair import ChairBenchmark
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.code_digest import code_digest
from lit_hallu.components import Amount, Count, Positive, Share, Whole, make
from lit_hallu.data.counterfactuals import build_pairs
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.photos import Photo
from lit_hallu.data.pictures import Picture
from lit_hallu.data.subsets import shuffled_photos
from lit_hallu.datamodule.mining import mine_in_rounds
from lit_hallu.errors import some
from lit_hallu.files import digest
from lit_hallu.messages import Prompt
from lit_hallu.methods.guard import Guard
from lit_hallu.methods.head_method import HeadMethod
from lit_hallu.methods.optimization import SolvedAtOnce
from lit_hallu.methods.tilt.labels import LabelledCaption, by_annotations, by_verifier
from lit_hallu.methods.tilt.objects import ObjectPositions
from lit_hallu.methods.tilt.questions import QuestionPositions, questions_about
from lit_hallu.methods.tilt.shifts import Shifts
from lit_hallu.methods.workload import Workload, mined_captions
from lit_hallu.reporting.figures.training import publish_strengths
from lit_hallu.vlm import VLM

FLOORS = Guard(share=0.25, min_recall=0.97, max_repetition_rise=2)
_SHOWN = ("chair_i", "recall", "f1", "length", "repetition")


class Tilt(SolvedAtOnce, HeadMethod):
    """Shifts the head's rows of object words, and of Yes and No, by linear functions of the final state.

    It tries heads of rising strength on held-back photos, and keeps the one with the lowest CHAIR_I that passes the
    guard. The whole search is the first step of `Trainer.fit`, so `max_epochs` does not matter.

    Args:
        vlm: the frozen model.
        strengths: the costs of an absent object that are tried, in nats.
        reward: for naming a present object for the first time.
        pairs: the most counterfactual pairs; 0 leaves Yes and No alone.
        forget_samples: mining stops at this many hallucinating captions.
        absent_below: for photos without labels, the confidence at or below which an object is absent.
        verifier: for photos without labels, what gives that confidence; by default the checker.
        guard: the floors and ceilings that a strength must keep.
        seed: of the questions that are asked about each pair.

    Example:
        ```python
        module = Tilt(vlm)
        Trainer().fit(module, datamodule=HalluDataModule(vlm, root="coco"))
        module.save_head("head.safetensors")
        ```
    """

    title = "Tilt"
    main_option = ("strengths", ([4.0], [8.0], [16.0]))
    learns_by_gradient = False
    advice = "Lower tilt.strengths, or use more images"

    def __init__(
        self,
        vlm: VLM,
        strengths: Annotated[Sequence[Positive], Field(min_length=1)] = (4.0, 8.0, 16.0),
        reward: Amount = 2.2,
        pairs: Whole = 1000,
        forget_samples: Count | None = None,
        absent_below: Share = 0.7,
        verifier: Verifier | str | None = None,
        guard: Guard = FLOORS,
        seed: Whole = 0,
    ) -> None:
        super().__init__(vlm, guard, seed)
        self.strengths, self.reward, self.pairs = strengths, reward, pairs
        self.forget_samples, self.absent_below, self.verifier = forget_samples, absent_below, verifier
        self._records: list[dict[str, Any]] = []
        self._tried: dict[float, list[LabelledCaption]] = {}

    def check_data(self, data: Dataset) -> None:
        data.obtain(photo.picture for photo in data.train_photos if not photo.picture.url)

    def data_digest(self, data: Dataset) -> str:
        photos = [(p.id, p.picture.url or p.picture.key, p.boxes, p.captions) for p in data.train_photos]
        return digest(photos, data.train_lexicon.key)

    def workload(self, photos: int, answer_tokens: float) -> Workload:
        captions = mined_captions(photos, self.forget_samples)
        pairs = min(self.pairs, captions)
        return Workload(captions, reference_images=2 * pairs)  # a counterfactual and a decoy

    def _captions(
        self, data: Dataset, photos: Sequence[Photo], head: Head | None, stage: str, writer: Backbone | None = None
    ) -> list[LabelledCaption]:
        data.obtain(photo.picture for photo in photos)
        prompts, lexicon = [Prompt(photo.picture, data.prompt) for photo in photos], data.train_lexicon
        replies = (writer or self.backbone).generate(prompts, data.max_new_tokens, head, stage)
        if not data.images:
            return [by_annotations(*each, lexicon) for each in zip(photos, prompts, replies, strict=True)]
        verifier = make("verifier", self.verifier or "checker", Verifier).bind(self.backbone)
        return by_verifier(prompts, replies, lexicon, verifier, self.absent_below)

    def _mine(self, data: Dataset) -> dict[Any, tuple[Photo, LabelledCaption]]:
        held_back, wanted = {photo.id for photo in self.held_back(data)}, self.forget_samples
        photos = [photo for photo in data.train_photos if photo.id not in held_back]
        photos = shuffled_photos(photos, data.seed, "candidates") if wanted else photos
        captions = mine_in_rounds(
            photos,
            lambda part: self._captions(data, part, None, "Mining", self.vlm.writer),
            lambda caption: bool(data.train_lexicon.named([caption.reply.text]) & caption.absent),
            wanted,
            self.backbone.ranks.size,
        )
        return {photo.id: (photo, caption) for photo, caption in zip(photos, captions, strict=False)}

    def _questions(self, data: Dataset, mined: dict[Any, tuple[Photo, LabelledCaption]]) -> QuestionPositions | None:
        """The positions from which Yes and No are fitted. Their counterfactual pairs need boxes."""
        if not self.pairs or data.images:
            return None
        built = build_pairs([*(photo for photo, _ in mined.values()), *self.held_back(data)], data.seed, self.pairs)
        if not (pairs := [pair for pair in built if pair.image_id in mined]):
            self.notes.append(
                "Yes and No are left as they were, since the training photos give no counterfactual pair."
            )
            return None
        asked = [each for p in pairs for each in questions_about(p, sorted(mined[p.image_id][1].absent), self.seed)]
        return QuestionPositions.of(self.backbone, asked, [caption.exchange for _, caption in mined.values()])

    def prepare(self, data: Dataset) -> Iterable[Picture | None]:
        mined, lexicon = self._mine(data), data.train_lexicon
        captions = [caption for _, caption in mined.values()]
        source = {"labels": "model-labelled" if data.images else "annotated"}
        self._records = [caption.record(lexicon.named([caption.reply.text])) | source for caption in captions]
        objects = ObjectPositions.of(self.backbone, lexicon, captions)
        self._shifts = Shifts(
            self.backbone, objects, self._questions(data, mined), self.reward, code_digest(type(self))
        )
        self._tried = {0.0: self._captions(data, self.held_back(data), None, "Held back")}
        sizes = {"captions": len(captions), "positions": len(objects.states)}
        self.history.details |= source | sizes | {"shifted_tokens": len(objects.groups.group_of)}
        return [photo.picture for photo in (*(photo for photo, _ in mined.values()), *self.held_back(data))]

    def held_back_benchmark(self, data: Dataset) -> ChairBenchmark:
        """Without annotations, the truth is what any head named and the verifier let pass."""
        benchmark = super().held_back_benchmark(data)
        if data.images:
            tried = self._tried or {0.0: self._captions(data, self.held_back(data), None, "Held back")}
            for item, captions in zip(benchmark.items, zip(*tried.values(), strict=True), strict=True):
                passed = (
                    each.present | (data.train_lexicon.named([each.reply.text]) - each.absent) for each in captions
                )
                item.facts["truth"] = sorted(frozenset().union(*passed))
        return benchmark

    def _trials(self, data: Dataset, other_faults: dict[float, list[str]]) -> list[dict[str, Any]]:
        """A row for each strength that was tried. Strength 0 is the untouched head."""
        benchmark = self.held_back_benchmark(data)
        scores = {s: benchmark.score([each.reply for each in self._tried[s]]).values() for s in sorted(self._tried)}
        trials = []
        for strength, values in scores.items():
            faults = " and ".join(self.guard.faults(scores[0], values) or other_faults.get(strength, ()))
            verdict = "untouched" if strength == 0 else "failed" if faults else "passed"
            # 0/0 means that nothing was named, or that there was nothing to name.
            shown = {key: 0.0 if math.isnan(values[key]) else values[key] for key in _SHOWN}
            trials.append({"strength": strength, **shown, "verdict": verdict, "faults": faults})
        return trials

    def _search(self, data: Dataset) -> list[dict[str, Any]]:
        """Try the strengths from the lowest upwards, until one fails the guard."""
        for strength in sorted(map(float, self.strengths)):
            head = self._shifts.head(strength)
            self._tried[strength] = self._captions(data, self.held_back(data), head, f"Strength {strength:g}")
            trials = self._trials(data, {})
            if trials[-1]["faults"]:
                break
            if faults := self.guard_check.other_faults(self.backbone, head):  # these take most of the time
                return self._trials(data, {strength: faults})
        return trials

    def solve(self) -> None:
        data = self.datamodule.dataset
        self.history.details["trials"] = trials = self._search(data)
        # If the lowest strength fails, validation finds the share of its update that passes.
        passed = [trial for trial in trials if trial["verdict"] == "passed"] or trials[1:]
        chosen = min(passed, key=lambda trial: trial["chair_i"])
        chosen["verdict"] = "chosen"
        with torch.no_grad():
            self.lm_head["weight"].copy_(self._shifts.head(chosen["strength"]).weight)
        self.history.details |= {"strength": chosen["strength"], **self._shifts.cost}

    def uses_verifier(self, data: Dataset) -> bool:
        return bool(data.images)

    def summary(self, data: Dataset) -> list[str]:
        details, held_back = self.history.details, len(self.held_back(data))
        untouched, chosen = (next(t for t in details["trials"] if t["verdict"] == v) for v in ("untouched", "chosen"))
        if chosen["faults"]:
            return [f"Even the lowest strength, {chosen['strength']:g}, failed the guard.", *super().summary(data)]
        tied = [
            t["strength"] for t in details["trials"] if t["verdict"] == "passed" and t["chair_i"] == chosen["chair_i"]
        ]
        notes = [f"Strength {chosen['strength']:g} did best on {held_back} held-back training images."]
        if tied:
            notes.append(f"It ties there with {some(f'{each:g}' for each in tied)}, and is the lowest of them.")
        if chosen["chair_i"] >= untouched["chair_i"]:
            notes.append("It did no better there than the untouched head. Use more images.")
        if data.images:
            notes.append("The training images are model-labelled, so the figures in strengths.csv are not scores.")
        return notes + self.notes

    def records(self) -> list[dict[str, Any]]:
        return self._records

    def publish(self, folder: Path) -> None:
        super().publish(folder)
        if trials := self.history.details.get("trials"):
            publish_strengths(folder, trials, self.history.details["labels"] == "model-labelled")
