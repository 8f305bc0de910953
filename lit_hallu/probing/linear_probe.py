"""One trained probe, as a file that can be shared and applied to new photos."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from lit_hallu.artifacts import open_trained
from lit_hallu.backbone.cache import write_tensors
from lit_hallu.backbone.interventions import Site
from lit_hallu.backbone.loading import Fingerprint, image_settings
from lit_hallu.data.pictures import picture_of_image
from lit_hallu.data.published.word_lists import load_lexicon
from lit_hallu.errors import UserError
from lit_hallu.files import schema_of
from lit_hallu.messages import Prompt
from lit_hallu.probing.labels.invented import first_tokens
from lit_hallu.probing.states import States, site_from
from lit_hallu.probing.tasks import Example, Target
from lit_hallu.vlm import VLM

FILE_NAME = "probe.safetensors"
_FORMAT = 1
_TENSORS = ("weight", "bias", "mean", "direction")


@dataclass(frozen=True, eq=False)
class LinearProbe:
    """A probe at one site. `LayerwiseProbes.probe` gives one, and `load` reads one from a file.

    With two classes or with numbers, `weight` and `direction` are (width,). With more classes, each has a row.

    Args:
        site: Where it reads the mean state.
        classes: What it tells apart; empty if it predicts a number.
        weight: Its output is `(state - mean) @ weight + bias`: a number, or the log-odds of the second class.
        bias: See `weight`.
        mean: The mean state of its training examples.
        direction: For `Steer`: the mean state of the second class less that of the first. With more classes it is
            each one's less the others', and with numbers the change in the state for each unit of the label.
        prompt: What the model was asked, or None if that differed between the training examples.
        max_new_tokens: For a probe of invented objects, the length of the captions; otherwise None.
        model: What identifies the model: its `name`, `fingerprint`, `image_settings` and `edit`.

    Example::

        probe = LinearProbe.load("run/probe.safetensors")
        probe.predict(vlm, "photo.jpg")  # [{"image": "photo.jpg", "label": "indoors", "probability": 0.93}]
    """

    site: Site
    classes: tuple[Any, ...]
    weight: Tensor = field(repr=False)
    bias: Tensor = field(repr=False)
    mean: Tensor = field(repr=False)
    direction: Tensor = field(repr=False)
    prompt: str | None
    max_new_tokens: int | None
    model: dict[str, Any] = field(repr=False)

    def save(self, path: str | Path) -> None:
        """Writes a safetensors file, which holds no photo and no local path.

        Args:
            path: The file.
        """
        about = {name: value for name, value in vars(self).items() if name not in _TENSORS}
        metadata = {"kind": "probe", "format": str(_FORMAT), "probe": json.dumps(about | {"site": asdict(self.site)})}
        write_tensors(Path(path).expanduser(), {name: getattr(self, name) for name in _TENSORS}, metadata)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Reads what `save` wrote.

        Args:
            path: The file, or the run folder that holds it.
        """
        path = Path(path).expanduser()
        path = path / FILE_NAME if path.is_dir() else path
        try:
            with safe_open(path, "pt") as file, schema_of(path):
                metadata = file.metadata() or {}
                if metadata.get("kind") != "probe":
                    raise UserError(f"{path} is not a probe that lit_hallu wrote.")
                if int(metadata["format"]) > _FORMAT:
                    raise UserError(f"{path} has format {metadata['format']}, which needs a newer lit_hallu.")
                about = json.loads(metadata["probe"])
                about |= {"site": site_from(about["site"]), "classes": tuple(about["classes"])}
                return cls(**about, **{name: file.get_tensor(name).clone() for name in _TENSORS})
        except (OSError, SafetensorError) as error:
            raise UserError(f"Cannot read the probe {path}: {error}") from None

    def __call__(self, states: Tensor) -> Tensor:
        """From states (..., width), such as those of `VLM.activations`, to outputs (..., outputs)."""
        return (states.float() - self.mean) @ torch.atleast_2d(self.weight).T + self.bias

    def predict(
        self,
        vlm: VLM,
        images: Any,
        prompt: str | Sequence[str] | None = None,
        head: str | Path | None = None,
        lexicon: str | Path = "builtin",
    ) -> list[dict[str, Any]]:
        """A row for each photo, with its `image`, the predicted `label`, and for a class its `probability`.

        A probe of invented objects captions each photo, and gives a row for each object that the caption names. The
        row also has the `word` and the `caption`. Probabilities are those for equally common classes.

        Args:
            vlm: The model on which the probe was trained.
            images: A path or a PIL image, or a list of them.
            prompt: One for all photos, or one for each. By default, the one on which the probe was trained.
            head: The edit, if the probe was trained on an edited model.
            lexicon: The word list by which objects are found in captions.
        """
        backbone, _ = vlm.backbone.changed_by(open_trained(head, vlm.cache) if head else None)
        backbone.refresh()
        if not Fingerprint.parse(self.model["fingerprint"]).matches(backbone.source.fingerprint):
            raise UserError(f"The probe was trained on another model: {self.model['name']}.")
        if backbone.variant != self.model["edit"]:
            raise UserError("The probe was trained on this model with another edit. Give the same head= as then.")
        now = image_settings(backbone.chat.processor)
        if changed := {name: was for name, was in self.model["image_settings"].items() if now.get(name, was) != was}:
            raise UserError(f"The probe was trained with other settings of model.processor: {changed}.")
        prompt = prompt or self.prompt or ""
        images = images if isinstance(images, list | tuple) else [images]
        texts = [prompt] * len(images) if isinstance(prompt, str) else prompt
        if len(texts) != len(images):
            raise UserError(f"{len(images)} images came with {len(texts)} prompts.")
        if not all(texts):
            raise UserError("The probe has no single prompt of its own. Give one, with probe.prompt or prompt=.")
        prompts = [Prompt(picture_of_image(each, vlm.cache), text) for each, text in zip(images, texts, strict=True)]
        examples = [Example(at, asked, None) for at, asked in enumerate(prompts)]
        if self.max_new_tokens:
            words, replies = load_lexicon(lexicon, vlm.cache), backbone.generate(prompts, self.max_new_tokens)
            examples = [
                Example(at, asked, None, mention.word, reply.tokens, token)
                for at, (asked, reply) in enumerate(zip(prompts, replies, strict=True))
                for mention, token in first_tokens(backbone.chat, reply.tokens, words)
            ]
        if not examples:
            return []
        states = States(backbone, examples, [self.site])
        return [
            {"image": images[each.image_id], **self._prediction(self(states.read([each])[0, 0]))}
            | ({"word": each.kind, "caption": backbone.chat.text(each.reply)} if each.reply else {})
            for each in examples
        ]

    def _prediction(self, outputs: Tensor) -> dict[str, Any]:
        chosen = Target(self.classes).choose(outputs)
        if not self.classes:
            return {"label": float(chosen)}
        odds = torch.cat([-outputs, outputs]) if len(self.classes) == 2 else outputs
        shares = torch.nn.functional.logsigmoid(odds).softmax(0)
        return {"label": self.classes[int(chosen)], "probability": float(shares[chosen])}
