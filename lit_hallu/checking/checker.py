"""The checker, which combines several signals."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from lit_hallu import recipes
from lit_hallu.backbone import Backbone
from lit_hallu.backbone.helpers import BoxScorer, Helper, Matcher
from lit_hallu.backbone.loading import ModelSettings
from lit_hallu.checking import signals
from lit_hallu.checking.fits import Fit, ModelId
from lit_hallu.checking.regressions import AllKinds
from lit_hallu.checking.self_calibration import self_calibrated
from lit_hallu.checking.signals import INSTRUCTION, Query
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError


@dataclass(eq=False, kw_only=True)
class Checker(AllKinds):
    """A calibrated combination of signals. Its confidence is the probability that a claim is true.

    The claim is put to the model as a question. The signals are its Yes/No margin, probes on its states while it reads
    and answers the question, and the question's words.

    Args:
        context: also use the state after the claim in the text, its probability there and its position. By default
            these serve only while the model writes, since they would hold another system's style against it.
        second_model: another model that is asked too: a shipped config, a hub id or a folder.
        detector: an OWL-ViT or OWLv2, which looks for each object, and for where it is.
        matcher: a contrastive model such as SigLIP, which compares each object's name with the image.

    >>> Checker(second_model="smolvlm500m", detector="google/owlvit-base-patch32", context=False).name
    'checker'
    """

    context: bool | None = None
    second_model: str | None = None
    detector: str | None = None
    matcher: str | None = None

    def setup(self) -> None:
        self._own_fits: list[Fit] = []  # see `calibrated_on`
        dtype = torch.bfloat16 if self.backbone.dtype == torch.bfloat16 else torch.float32
        named = {"detector": (BoxScorer, self.detector), "matcher": (Matcher, self.matcher)}
        self._helpers: dict[str, Helper] = {
            role: self.helper(kind, name, dtype) for role, (kind, name) in named.items() if name
        }
        self._asked = {"model": self.backbone}
        if self.second_model:
            self._asked["second_model"] = self._second(self.second_model)

    def _second(self, name: str) -> Backbone:
        """It runs as the first model does: in its dtype and batches, on its ranks and over its cache."""
        first = self.backbone
        listed = recipes.listing("model", name) if name in recipes.names("model") else {"name": name}
        shared = {option: getattr(first.settings, option) for option in ("dtype", "batch_size", "batch_tokens")}
        key = (name, first.ranks.device, first.ranks.sharded, *shared.values())
        if key not in self._loaded:
            self._loaded[key] = Backbone(ModelSettings(**shared | listed), first.cache, first.ranks)
        second: Backbone = self._loaded[key].bind(first.ranks)
        return second if second.cache == first.cache else second.with_cache(first.cache)

    def models(self, full: bool = False) -> dict[str, ModelId]:
        asked = {role: ModelId.of(model, full and role == "model") for role, model in self._asked.items()}
        return asked | {role: ModelId(name=each.name, weights=each.identity) for role, each in self._helpers.items()}

    def choose_fit(self) -> Fit:
        """With `context`, a fit that reads the text, if there is one."""
        fits = self.stored_fits() or [fit for fit in self._own_fits if fit.claims == self.subject]
        allowed = [fit for fit in fits if self.context is not False or not signals.CONTEXT & fit.weights.keys()]
        if self.fit and fits and not allowed:
            raise UserError(f"verify.fit={self.fit} holds a checker that needs verify.context=true.")
        return max(allowed, key=lambda fit: len(fit.weights)) if allowed else self.unfitted()

    def for_any_text(self) -> Self:
        return self.variant(context=False) if self.context is None else self

    def calibrated_on(self, pictures: Sequence[Picture]) -> Self:
        lacking = [each for each in (self.about("objects"), self.for_details()) if not each.is_probability]
        fits = [fit for each in lacking if (fit := self_calibrated(each, pictures))]
        return self.variant(_own_fits=[*self._own_fits, *fits]) if fits else self

    def variants(self, names: Sequence[str]) -> list[list[str]]:
        without_context = [name for name in names if name not in signals.CONTEXT]
        return [list(names), without_context] if self.context is not False else [without_context]

    def unfitted(self) -> Fit:
        """Only an instruction makes every model begin its answer with Yes or No."""
        weights = {f"{role}_instructed": 1 / len(self._asked) for role in self._asked}
        return Fit(verifier=self.name, fitted_on="the probability of Yes when the model is asked", weights=weights)

    def plain_signals(self) -> list[str]:
        return [*super().plain_signals(), *(self._helpers if self.subject == "objects" else ())]

    @property
    def reads_captions(self) -> bool:
        return bool(signals.CONTEXT & self.fitted.weights.keys())

    def prefetch(self, asked: Mapping[Self, Sequence[Query]]) -> None:
        for role, model in self._asked.items():
            probing = (judge for judge in asked if f"{role}_instructed" not in judge.fitted.weights)
            queries = [query for judge in probing for query in asked[judge]]
            signals.cache_questions(model, signals.asking(model, queries, lambda query: query.question))

    def signals(self, queries: Sequence[Query], names: Collection[str] | None = None) -> dict[str, Tensor]:
        values = {"wording": signals.wording(queries)} if names is None or "wording" in names else {}
        for role, model in self._asked.items():
            if names and f"{role}_instructed" in names:
                questions = signals.asking(model, queries, lambda query: query.question + INSTRUCTION)
                values[f"{role}_instructed"] = signals.margins(model, questions)
                continue
            questions = signals.asking(model, queries, lambda query: query.question)
            values[f"{role}_state"], values[f"{role}_question"] = signals.question_states(model, questions)
            values[f"{role}_margin"] = signals.margin_of(model, values[f"{role}_state"])
        if self.context is not False and (names is None or signals.CONTEXT & set(names)):
            values |= signals.context(self.backbone, queries)
        for role, helper in self._helpers.items():
            if role in names if names else self.subject == "objects":
                values[role] = signals.by_helper(self.backbone, queries, helper, f"Asking the {helper.role}")
            elif isinstance(helper, BoxScorer) and (names is None or signals.LAYOUT[0] in names):
                values |= signals.layout(self.backbone, queries, helper)
        return values

    def notes(self) -> list[str]:
        idle = [
            f"verify.{role}" for role in self._helpers if role not in self.fitted.weights and self.subject == "objects"
        ]
        return super().notes() + [f"Until the checker is fitted, it does not use {' or '.join(idle)}."] * bool(idle)
