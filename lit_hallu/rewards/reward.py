"""The checker as a reward function for TRL's trainers. TRL itself is never imported."""

import io
import logging
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from lit_hallu.backbone.cache import CacheLimit
from lit_hallu.checking.texts import check_texts
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.claims import Claim, checked_kinds, false_rate
from lit_hallu.claims.prompts import question_in
from lit_hallu.components import Amount, Positive, checked, make
from lit_hallu.data.pictures import Picture, picture_of_image
from lit_hallu.errors import UserError
from lit_hallu.rewards.scoring import Rated, preference_pair, reward_of
from lit_hallu.vlm import PROMPT, VLM, AnImage

if TYPE_CHECKING:
    from datasets import Dataset

log = logging.getLogger(__name__)

Turns = str | Sequence[Mapping[str, Any]]  # plain text, or a list of messages
_BATCH = 64  # photos whose new cache entries are on the disk at one time


def _text_in(turns: Turns, role: str) -> str:
    """The text itself, or that of the last message in that role."""
    if isinstance(turns, str):
        return turns
    content = next((each.get("content") for each in reversed(turns) if each.get("role") == role), None) or ""
    return content if isinstance(content, str) else " ".join(part["text"] for part in content if part.get("text"))


def _picture(image: Any, scratch: Path) -> Picture:
    if isinstance(image, Mapping):  # as `datasets` gives a column that it does not decode
        image = Image.open(io.BytesIO(image["bytes"])) if image.get("bytes") else image.get("path")
    return picture_of_image(image, scratch)


class Reward:
    """A reward function that pays for true claims about the photo, and charges for false ones. It runs from -1 to 1.

    A reply that claims nothing, or is not in English, gets -1, and repetition moves a reward towards -1.

    Args:
        vlm: The model that checks. Load it apart from the model in training, or the checker changes with each step.
        verifier: A shipped verifier's name, an import path, or a `Verifier`. The default is the checker.
        kinds: The kinds of claim that count. The default is all that the verifier can check.
        penalty: How many true claims a false one costs.
        photos: Those on which a checker without weights for this model fits itself; by default the first batch's.
        max_cache_gb: The most that it adds to the model's cache, however long the training runs.

    Example::

        reward = Reward(VLM.from_pretrained("smolvlm256m"))
        GRPOTrainer(model, reward_funcs=[reward], train_dataset=dataset).train()
        reward(completions=["A dog on a bench."], image=["photo.jpg"])
    """

    def __init__(
        self,
        vlm: VLM,
        verifier: str | Verifier | None = None,
        kinds: Sequence[str] | None = None,
        penalty: float = 1.0,
        photos: Sequence[AnImage] | None = None,
        max_cache_gb: float = 1.0,
    ) -> None:
        if not isinstance(vlm, VLM):
            raise UserError(f'Reward takes a VLM, such as VLM.from_pretrained("smolvlm256m"), and not {type(vlm)}.')
        self.vlm, self.kinds = vlm, None if kinds is None else checked_kinds(kinds)
        self.penalty = checked("penalty", Positive, penalty)
        self.verifier = make("verifier", verifier or "checker", Verifier)
        self._photos, self._calibrated = photos, False
        self._limit = CacheLimit(vlm.cache, checked("max_cache_gb", Amount, max_cache_gb))

    def _claims(self, images: Sequence[Any], texts: Sequence[str], asked: Sequence[str | None]) -> list[list[Claim]]:
        backbone = self.vlm.backbone
        with tempfile.TemporaryDirectory(prefix="lit_hallu-") as folder:
            scratch = Path(folder)
            by_identity = {id(image): image for image in images}
            stored = {key: _picture(image, scratch) for key, image in by_identity.items()}
            pictures = [stored[id(image)] for image in images]
            with self._limit.staging(scratch / "cache"):
                if not self._calibrated:
                    photos = pictures if self._photos is None else [_picture(each, scratch) for each in self._photos]
                    self.verifier = self.verifier.bind(backbone).calibrated_on(list(dict.fromkeys(photos)))
                    self._photos, self._calibrated = None, True
                options: dict[str, Any] = {"skip_unread": True, "kinds": self.kinds, "questions": asked}
                claims = check_texts(backbone, pictures, texts, self.verifier, **options)
            self._limit.settle(scratch / "cache")
        return claims

    def __call__(
        self, prompts: Sequence[Turns] | None = None, completions: Sequence[Turns] = (), **columns: Any
    ) -> list[float | None]:
        """The reward of each completion. It is None, which TRL leaves out, where there is not exactly one photo.

        Args:
            prompts: For each completion, its prompt as text or as messages. A question in it is used as such.
            completions: The replies, as text or as messages.
            **columns: The data set's other columns. `image` has a photo for each completion, or `images` a list.
        """
        column = next((columns[name] for name in ("images", "image") if columns.get(name) is not None), None)
        prompts = [""] * len(completions) if prompts is None else prompts
        if column is None or not isinstance(column, Sequence) or not len(column) == len(prompts) == len(completions):
            raise UserError("Reward needs a column image or images, with one entry for each prompt and completion.")
        photos = [list(each) if isinstance(each, list | tuple) else [each] * (each is not None) for each in column]
        rows = [row for row, own in enumerate(photos) if len(own) == 1]
        if several := sum(len(own) > 1 for own in photos):
            log.warning("%d completions are about several photos at once, and get no reward.", several)
        texts = [_text_in(completions[row], "assistant") for row in rows]
        questions = [question_in(_text_in(prompts[row], "user")) for row in rows]
        claims = self._claims([photos[row][0] for row in rows], texts, questions) if rows else []
        if (log_metric := columns.get("log_metric")) and any(claims):
            log_metric("claims/per_reply", sum(map(len, claims)) / len(rows))
            log_metric("claims/false_rate", false_rate([claim for own in claims for claim in own]))
        rewards = (reward_of(*each, self.penalty) for each in zip(texts, claims, questions, strict=True))
        by_row = dict(zip(rows, rewards, strict=True))
        return [by_row.get(row) for row in range(len(completions))]

    def pairs(
        self, images: Sequence[AnImage], texts: Sequence[str | Sequence[str]], prompt: str | Sequence[str] = PROMPT
    ) -> "Dataset":
        """Preference pairs for TRL's `DPOTrainer`, with the columns `images`, `prompt`, `chosen` and `rejected`.

        Of a photo's texts, the best is preferred to the worst. If it has only one, its repair is preferred to it. A
        photo with nothing to prefer gives no pair.

        Args:
            images: The photos.
            texts: For each photo, a text or a list of texts.
            prompt: What the texts reply to: one for all photos, or one for each.
        """
        import datasets

        prompts = [prompt] * len(images) if isinstance(prompt, str) else prompt
        if not isinstance(images, list | tuple) or not len(images) == len(texts) == len(prompts):
            raise UserError("pairs takes a list of photos, and for each of them a text or a list of texts.")
        rated: dict[int, list[Rated]] = {}
        for start in range(0, len(images), _BATCH):
            batch = enumerate(texts[start : start + _BATCH], start)
            asked = [(at, text) for at, own in batch for text in ([own] if isinstance(own, str) else own)]
            questions = [question_in(prompts[at]) for at, _ in asked]
            claims = self._claims([images[at] for at, _ in asked], [text for _, text in asked], questions)
            for (at, text), own, question in zip(asked, claims, questions, strict=True):
                rated.setdefault(at, []).append(Rated.of(text, own, question, self.penalty))
        shown = [each if isinstance(each, Image.Image) else str(Path(each).expanduser().absolute()) for each in images]
        pairs = list(filter(None, (preference_pair(shown[at], prompts[at], own) for at, own in rated.items())))
        messages = datasets.List({"role": datasets.Value("string"), "content": datasets.Value("string")})
        features = {"images": datasets.List(datasets.Image())} | dict.fromkeys(
            ("prompt", "chosen", "rejected"), messages
        )
        columns = {name: [pair[name] for pair in pairs] for name in features}
        return datasets.Dataset.from_dict(columns, datasets.Features(features))
