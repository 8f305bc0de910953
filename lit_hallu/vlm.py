"""The model as users hold it."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, overload, runtime_checkable

import torch
from PIL.Image import Image
from torch import Tensor

from lit_hallu import recipes
from lit_hallu.artifacts import EditFile, intervention_tensors, open_trained
from lit_hallu.backbone import Backbone, Head, Metric, activations, patch_effects
from lit_hallu.backbone.interventions import Intervention, Site, checked_interventions
from lit_hallu.backbone.loading import ModelSettings
from lit_hallu.checking.texts import check_texts
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.claims import Claim, repair
from lit_hallu.components import TokenLimit, checked, make, parameters
from lit_hallu.data import pictures
from lit_hallu.data.dataset import Dataset
from lit_hallu.decoding.base import Decoder
from lit_hallu.errors import UserError
from lit_hallu.files import default_cache
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.ranks import Ranks
from lit_hallu.servers import AssistedBackbone, Endpoint

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

PROMPT: str = parameters(Dataset)["prompt"].default

AnImage = Image | str | Path
Images = list[AnImage] | tuple[AnImage, ...]


@runtime_checkable
class TrainedModel(Protocol):
    """A method, such as `Obliviate`."""

    def current(self) -> tuple[Backbone, Head | None]: ...


AHead = str | Path | TrainedModel | None
Interventions = Intervention | Iterable[Intervention] | None
ADecoder = str | Decoder | type[Decoder] | None


class VLM:
    """A frozen vision-language model, whose results are kept in a cache on disk.

    Args:
        model: a transformers model that you have loaded. Its weights, mode, device and hooks stay as they are.
        processor: its processor.
        cache: the cache's folder; by default, in your user cache directory.

    An image is a PIL image or a path, and a list of images gives a list of results.

    Example::

        vlm = VLM.from_pretrained("smolvlm256m")
        vlm.caption("photo.jpg", max_new_tokens=64, head="head.safetensors", decoder="filter_aggregate")
        [claim.word for claim in vlm.check("photo.jpg", "A dog on a bench.") if claim.invented]
    """

    def __init__(self, model: Any, processor: Any, cache: str | Path | None = None) -> None:
        self.backbone, self.shard = Backbone.of_loaded(model, processor, default_cache(cache)), False
        self.server: Endpoint | None = None

    @classmethod
    def of_backbone(cls, backbone: Backbone, shard: bool = False, server: Endpoint | None = None) -> Self:
        vlm = cls.__new__(cls)
        vlm.backbone, vlm.shard, vlm.server = backbone, shard or backbone.ranks.sharded, server
        return vlm

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        cache: str | Path | None = None,
        device: str | torch.device | None = None,
        shard: bool = False,
        url: str | None = None,
        served_name: str | None = None,
        **options: Any,
    ) -> Self:
        """No weights are read until something is missing from the cache.

        Args:
            name: a shipped config such as "smolvlm256m", a hub id, or a folder.
            cache: the cache's folder; by default, in your user cache directory.
            device: where it runs outside a Trainer; by default the accelerator, if there is one.
            shard: under a Trainer with several devices, give each a shard of the weights, and not a copy.
            url: a server of the same model, such as vLLM, on which mining and sampling then run.
            served_name: the model's name on that server, if it is another.
            **options: those of `ModelSettings`: `revision`, `dtype`, `quantize`, `processor` and the batch limits.
        """
        config = recipes.listing("model", str(name)) if name in recipes.names("model") else {"name": str(name)}
        processor = config.get("processor", {}) | options.get("processor", {})
        settings = ModelSettings(**config | options | {"processor": processor})
        if shard and settings.quantize:
            raise UserError("shard=True cannot shard quantised weights. Drop one of the two.")
        place = torch.device(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
        return cls.of_backbone(
            Backbone(settings, default_cache(cache), Ranks(device=place)),
            shard,
            Endpoint(served_name or settings.name, url) if url else None,
        )

    @property
    def cache(self) -> Path:
        return self.backbone.cache

    @cached_property
    def writer(self) -> Backbone:
        """What writes many replies of the untouched model: the backbone, helped by the server if there is one."""
        return AssistedBackbone(self.backbone, self.server) if self.server else self.backbone

    def bind(self, trainer: "Trainer") -> None:
        """Run on this process's device, and share the work with the Trainer's other ranks."""
        self.backbone.bind(Ranks.of(trainer, sharded=self.shard))
        vars(self).pop("writer", None)

    def _pictures(self, image: AnImage | Images) -> list[pictures.Picture]:
        given = image if isinstance(image, list | tuple) else [image]
        chosen = [pictures.picture_of_image(each, self.cache) for each in given]
        pictures.check(chosen)
        return chosen

    def _prompts(self, image: AnImage | Images, text: str | Sequence[str]) -> list[Prompt]:
        return [Prompt(*pair) for pair in _paired(self._pictures(image), text)]

    def _changed(self, head: AHead, interventions: Interventions) -> tuple[Backbone, Head | None]:
        """The backbone and the trained head, if any, with which a call runs."""
        if isinstance(head, TrainedModel):
            backbone, weights = head.current()
            if not backbone.source.fingerprint.matches(self.backbone.source.fingerprint):
                raise UserError("That module trains another base model.")
        else:
            backbone, weights = self.writer.changed_by(open_trained(head) if head else None)
        return backbone.with_interventions(checked_interventions(interventions)), weights

    def _reply(
        self,
        image: AnImage | Images,
        text: str | Sequence[str],
        limit: int,
        model: tuple[Backbone, Head | None],
        decoder: ADecoder,
        label: str,
    ) -> Any:
        checked("max_new_tokens", TokenLimit, limit)
        prompts, (backbone, head) = self._prompts(image, text), model
        bound = make("decoder", decoder or "greedy", Decoder).bind(backbone)
        if label == "Asking" and decoder not in (None, "greedy") and bound.captions_only and bound.n > 1:
            raise UserError(f"The decoder {bound.name} writes captions, and answers no question.")
        texts = [reply.text for reply in bound.generate(prompts, limit, head, label)]
        return texts[0] if _is_single(image, text) else texts

    @overload
    def caption(self, image: AnImage, *arguments: Any, **options: Any) -> str: ...
    @overload
    def caption(self, image: Images, *arguments: Any, **options: Any) -> list[str]: ...

    def caption(
        self,
        image: AnImage | Images,
        max_new_tokens: int = 512,
        prompt: str = PROMPT,
        head: AHead = None,
        decoder: ADecoder = None,
        interventions: Interventions = None,
    ) -> str | list[str]:
        """Describe the image.

        Args:
            image: A photo, or a list of them.
            max_new_tokens: The longest caption.
            prompt: What the model is asked.
            head: A head or an edit as a file, run folder or hub id; or a trained module such as `Obliviate`.
            decoder: A shipped decoder's name, an import path, or a `Decoder`. The default is greedy.
            interventions: What to change inside the model while it reads and writes, such as `Steer`.
        """
        return self._reply(image, prompt, max_new_tokens, self._changed(head, interventions), decoder, "Captioning")

    def ask(
        self,
        image: AnImage | Images,
        question: str | Sequence[str],
        max_new_tokens: int = 128,
        head: AHead = None,
        decoder: ADecoder = None,
        interventions: Interventions = None,
    ) -> str | list[str]:
        """Answer a question. Questions about one image share the pass over it.

        Args:
            image: A photo, or a list of them.
            question: One for all photos, one for each, or many for one photo.
            max_new_tokens: The longest answer.
            head: As in `caption`.
            decoder: As in `caption`.
            interventions: As in `caption`.
        """
        return self._reply(image, question, max_new_tokens, self._changed(head, interventions), decoder, "Asking")

    def activations(
        self,
        image: AnImage | Images,
        prompt: str | Sequence[str],
        sites: Site | Iterable[Site],
        reply: str | None = None,
        head: AHead = None,
        interventions: Interventions = None,
    ) -> Any:
        """The states at each site, as `{site: (tokens, width)}` on the CPU. They are not cached.

        Args:
            image: A photo, or a list of them.
            prompt: One for all photos, one for each, or many for one photo.
            sites: Where to read.
            reply: A text that is read as the model's reply. Its tokens are the `generated` ones.
            head: As in `caption`.
            interventions: As in `caption`. A site that they change is read after the change.
        """
        backbone, _ = self._changed(head, interventions)
        answer = () if reply is None else backbone.chat.answer(reply)
        wanted = _checked_sites(sites)
        if not answer and any(site.tokens == "generated" for site in wanted):
            raise UserError('tokens="generated" needs a text to read: pass reply=, such as the result of vlm.caption.')
        states = activations(backbone, [Exchange(each, answer) for each in self._prompts(image, prompt)], wanted)
        return states[0] if _is_single(image, prompt) else states

    def logits(
        self,
        image: AnImage | Images,
        prompt: str | Sequence[str],
        head: AHead = None,
        interventions: Interventions = None,
    ) -> Tensor:
        """The logits of the reply's first token, in fp32 on the CPU: (vocabulary,), or (prompts, vocabulary) for lists.

        Args:
            image: A photo, or a list of them.
            prompt: One for all photos, one for each, or many for one photo.
            head: As in `caption`.
            interventions: As in `caption`.
        """
        backbone, trained = self._changed(head, interventions)
        exchanges = [Exchange(each, ()) for each in self._prompts(image, prompt)]
        states = [backbone.store[key]["states"] for key in backbone.cache_states(exchanges, keep_images=True)]
        chosen = trained or backbone.head
        logits = chosen(torch.cat(states or [chosen.weight[:0]])).detach().cpu()
        return logits[0] if _is_single(image, prompt) else logits

    def token(self, text: str) -> int:
        """The id of the first token of a reply, as an index into `logits`.

        Args:
            text: The reply, such as "Yes".
        """
        return self.backbone.chat.answer(text)[0]

    def patch(
        self,
        image: AnImage,
        twin: AnImage,
        prompt: str,
        sites: Site | Iterable[Site],
        metric: Metric | None = None,
        attribution: bool = False,
        head: AHead = None,
    ) -> dict[Site, float]:
        """Copy the photo's states into the twin's pass, one site at a time, and see how much of the metric returns.

        Args:
            image: The photo whose states are copied.
            twin: A photo of the same size, such as the first with an object blacked out.
            prompt: What is asked about both.
            sites: Where to patch.
            metric: From the logits (vocabulary,) of the reply's first token to a number. By default, Yes minus No.
            attribution: Estimate all sites from one gradient, in place of a pass for each.
            head: As in `caption`.

        Returns:
            For each site, (patched - twin) / (photo - twin): 0 if nothing returns, and 1 if all does.
        """
        backbone, trained = self._changed(head, None)
        source, other = (Exchange(each, ()) for each in self._prompts([image, twin], prompt))
        return patch_effects(backbone, source, other, _checked_sites(sites), metric, trained, attribution)

    def save_interventions(self, path: str | Path, interventions: Interventions) -> None:
        """Write them as an edit of this model, which `head=` then takes, in every command and benchmark.

        Args:
            path: A `.safetensors` file. A model card is written beside it.
            interventions: Those of lit_hallu's own classes, since a file may name no code.
        """
        tensors = intervention_tensors(checked_interventions(interventions))
        EditFile.of(self.backbone, Path(path).expanduser(), 0, []).write_changes(tensors)

    def check(
        self,
        image: AnImage | Images,
        text: str | Sequence[str],
        verifier: str | Verifier | None = None,
        kinds: Sequence[str] | None = None,
        question: str | Sequence[str | None] | None = None,
    ) -> list[Claim] | list[list[Claim]]:
        """The claims that any system's text makes, each with its span, its statement and a confidence.

        Args:
            image: the photo, or a list of them.
            text: what was written about it, or a list of texts.
            verifier: a shipped verifier's name, an import path, or a `Verifier`. The default is the checker.
            kinds: the kinds of claim to check, such as `["object"]`. The default is all that the verifier can.
            question: the question that the text answers, or one for each text.
        """
        pairs = _paired(self._pictures(image), text)
        photos, texts = [picture for picture, _ in pairs], [each for _, each in pairs]
        questions = [question] * len(texts) if isinstance(question, str) else question
        chosen = make("verifier", verifier or "checker", Verifier).bind(self.backbone).calibrated_on(photos)
        claims = check_texts(self.backbone, photos, texts, chosen, kinds=kinds, questions=questions)
        return claims[0] if _is_single(image, text) else claims

    def repair(self, image: AnImage | Images, text: str | Sequence[str], **options: Any) -> str | list[str]:
        """The text without the claims that `check` doubts.

        Args:
            image: the photo, or a list of them.
            text: what was written about it, or a list of texts.
            options: those of `check`: `verifier`, `kinds` and `question`.
        """
        images = image if isinstance(image, list | tuple) else [image]
        checked_claims: Any = self.check(images, text, **options)
        texts = [text] * len(checked_claims) if isinstance(text, str) else text
        repaired = [repair(each, claims) for each, claims in zip(texts, checked_claims, strict=True)]
        return repaired[0] if _is_single(image, text) else repaired


def _checked_sites(sites: Any) -> list[Site]:
    found = list(sites) if isinstance(sites, Iterable) else [sites]
    if not all(isinstance(site, Site) for site in found):
        raise UserError("sites= takes a Site, or a list of them, such as [Site(layer=12, tokens='image')].")
    return found


def _is_single(image: object, text: object) -> bool:
    return isinstance(text, str) and not isinstance(image, list | tuple)


def _paired(images: list[pictures.Picture], text: str | Sequence[str]) -> list[tuple[pictures.Picture, str]]:
    """One image goes with many texts, and one text with many images."""
    texts = [text] * len(images) if isinstance(text, str) else list(text)
    images = images * len(texts) if len(images) == 1 else images
    if len(images) != len(texts):
        raise UserError(f"{len(images)} images came with {len(texts)} texts.")
    return list(zip(images, texts, strict=True))
