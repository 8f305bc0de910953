"""Verifiers whose weights are fitted to one model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from torch import Tensor

from lit_hallu.checking import signals
from lit_hallu.checking.fits import Fit, ModelId, Rated, find_fits, shifted, shipped_fits
from lit_hallu.checking.signals import INSTRUCTION, Query
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.errors import OptionError
from lit_hallu.files import digest
from lit_hallu.objects.answers import question


@dataclass(eq=False, kw_only=True)
class Fitted(Verifier):
    """A logistic regression on `signals`, which `calibrate` fits for a model and writes to the file `fit`.

    Args:
        fit: a `fits.json`. Without it, the shipped weights of exactly this model serve, and failing those `unfitted`.
    """

    fit: str | Path | None = None
    subject: ClassVar[Rated] = "objects"  # which claims this copy rates

    def signals(self, queries: Sequence[Query], names: Collection[str] | None = None) -> dict[str, Tensor]:
        """By name, a number (queries,) or a state (queries, width). `names` says which are needed; None is all."""
        raise NotImplementedError

    def unfitted(self) -> Fit:
        """Weights that make sense for any model."""
        raise NotImplementedError

    def plain_signals(self) -> list[str]:
        """Those that are one number each, and rise with the truth for any model. They can be weighed without labels."""
        return list(self.unfitted().weights)

    def variants(self, names: Sequence[str]) -> list[list[str]]:
        """The sets of these signals that each get a fit, the main one first."""
        return [list(names)]

    def models(self, full: bool = False) -> dict[str, ModelId]:
        """Those whose outputs are the signals."""
        return {"model": ModelId.of(self.backbone, full)}

    def stored_fits(self) -> list[Fit]:
        """Those of the file `fit`. For claims that it does not cover, the shipped ones serve."""
        fits = [fit for fit in find_fits(self.name, self.models(), self.fit) if fit.claims == self.subject]
        return fits or [fit for fit in find_fits(self.name, self.models()) if fit.claims == self.subject]

    def variant(self, **attributes: Any) -> Self:
        changed = super().variant(**attributes)
        vars(changed).pop("fitted", None)
        return changed

    def choose_fit(self) -> Fit:
        return next(iter(self.stored_fits()), None) or self.unfitted()

    @cached_property
    def fitted(self) -> Fit:
        return self.choose_fit()

    @property
    def cutoff(self) -> float:
        return self.fitted.threshold if self.threshold is None else self.threshold

    @property
    def is_probability(self) -> bool:
        return bool(self.fitted.models) or not self.models()

    def risk(self, confidence: float) -> float:
        return shifted(1 - confidence, self.fitted.rate_shift) if self.is_probability else super().risk(confidence)

    def confidences(self, queries: Sequence[Query]) -> Tensor:
        return self.fitted(self.signals(queries, self.fitted.weights.keys()))

    def notes(self) -> list[str]:
        if not self.fitted.has_labels:
            return [
                f"The verifier {self.name} has calibrated itself on {self.fitted.fitted_on}. It ranks claims well, "
                "but its rates are rough. `lit-hallu calibrate labels=FILE` fits it to an audit's labels."
            ]
        if not self.is_probability:
            return [
                f"The verifier {self.name} has no fitted weights for {self.models()['model'].name}, so its confidence "
                f"is {self.fitted.fitted_on}, and is no calibrated probability. `lit-hallu calibrate` fits it."
            ]
        if "model" not in self.fitted.models:
            return []
        then, processor = self.fitted.models["model"].processor, self.backbone.chat.processor.image_processor
        now = {name: getattr(processor, name, value) for name, value in then.items()} | self.backbone.settings.processor
        if now != then:
            return [
                f"The verifier was fitted with the processor settings {then}, and the model runs with {now}. "
                "Its confidences may be off until you calibrate it."
            ]
        return []

    def describe(self) -> dict[str, Any]:
        if not self._backbone:
            return super().describe()
        fitted = {"digest": digest(self.fitted.model_dump())[:16], "on": self.fitted.fitted_on}
        return super().describe() | {"fitted": fitted}


class AllKinds(Fitted):
    """A fitted verifier whose signals come from `Query.question`, so that it can rate details too."""

    def about(self, subject: Rated) -> Self:
        """The copy that rates those claims."""
        return self.variant(subject=subject)

    def for_details(self) -> Self:
        return self.about("details")

    def describe(self) -> dict[str, Any]:
        described = super().describe()
        return described | {"details": Fitted.describe(self.for_details())["fitted"]} if self._backbone else described


class Wording(AllKinds):
    """A blind baseline, which knows only how often claims with these words were false. It runs no model."""

    def models(self, full: bool = False) -> dict[str, ModelId]:
        return {}

    def signals(self, queries: Sequence[Query], names: Collection[str] | None = None) -> dict[str, Tensor]:
        return {"wording": signals.wording(queries)}

    def unfitted(self) -> Fit:
        return Fit(verifier=self.name, fitted_on="nothing", weights={"wording": [0.0] * signals.WORDING_WIDTH})


class Probe(Fitted):
    """A linear probe on the state after the word, with its probability and position.

    In the model's own caption it costs no further pass.
    """

    reads_captions = True

    def signals(self, queries: Sequence[Query], names: Collection[str] | None = None) -> dict[str, Tensor]:
        return signals.context(self.backbone, queries)

    def unfitted(self) -> Fit:
        return Fit(verifier=self.name, fitted_on="the word's own probability", threshold=0.1, weights={"word_odds": 1})


@dataclass(eq=False, kw_only=True)
class Combined(Fitted):
    """A logistic regression on three answers of the model.

    The signals are the Yes/No margin with an instruction (`question`) and without (`bare_question`), and the
    log-probability of naming the object (`naming`).

    Args:
        weights: values that replace the fitted `bias`, or the weight of a signal.

    >>> Combined(weights={"bias": 2.0, "naming": 0.3}).name
    'combined'
    """

    weights: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        known = ("bias", "question", "bare_question", "naming")
        if unknown := sorted(self.weights.keys() - set(known)):
            raise OptionError("weights", self.weights, f"it has no {unknown[0]}, only {', '.join(known)}")

    def signals(self, queries: Sequence[Query], names: Collection[str] | None = None) -> dict[str, Tensor]:
        backbone, naming = self.backbone, signals.naming(self.backbone, queries)
        instructed = signals.asking(backbone, queries, lambda query: question(query.mention.word) + INSTRUCTION)
        bare = signals.asking(backbone, queries, lambda query: question(query.mention.word))
        signals.run_together(backbone, instructed, bare, naming)
        return {
            "question": signals.margins(backbone, instructed),
            "bare_question": signals.margins(backbone, bare),
            "naming": signals.log_probs(backbone, naming),
        }

    def unfitted(self) -> Fit:
        weights = {"question": 0.5, "bare_question": 0.5}
        return Fit(verifier=self.name, fitted_on="the model's own probability of Yes", weights=weights)

    def choose_fit(self) -> Fit:
        base, given = super().choose_fit(), dict(self.weights)
        # Stored configs spell a shipped fit's weights out, whatever their model. They stay with their own.
        shipped = next(fit for fit in shipped_fits() if fit.verifier == "combined")
        if shipped.weights.items() <= given.items():
            given = {"bias": given["bias"]} if given.get("bias", shipped.bias) != shipped.bias else {}
        if not given:
            return base
        return Fit(
            verifier=self.name,
            models=self.models(),
            fitted_on="verify.weights",
            threshold=shipped.threshold if not base.models else base.threshold,
            bias=given.pop("bias", base.bias),
            weights={**base.weights, **given},
        )
