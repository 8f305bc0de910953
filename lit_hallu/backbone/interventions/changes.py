"""Interventions: what to change at a site. Each is a value, which is compared, cached and saved by its content."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import torch
from torch import Tensor

from lit_hallu.backbone.interventions.site import Box, Site, checked_tokens, whole_numbers
from lit_hallu.content import content_key
from lit_hallu.errors import UserError


class Intervention:
    """The base of `StateChange` and `KnockOut`."""

    @property
    def key(self) -> str:
        return content_key(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Intervention) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True, eq=False)
class StateChange(Intervention):
    """Changes the states at a site. For a change of your own, subclass it as a frozen dataclass and write `apply`.

    Args:
        site: Where it acts.
    """

    site: Site

    def __post_init__(self) -> None:
        if not isinstance(self.site, Site):
            raise UserError(f"{type(self).__name__} takes a Site first, and got a {type(self.site).__name__}.")
        for field in fields(self):
            if field.type is Tensor:  # a copy, so that a later change to the caller's tensor does not reach the key
                value = torch.as_tensor(getattr(self, field.name)).detach().to("cpu", torch.float32, copy=True)
                if not value.isfinite().all():
                    raise UserError(f"The {field.name} of {type(self).__name__} holds NaN or infinity.")
                object.__setattr__(self, field.name, value.contiguous())

    def apply(self, states: Tensor, ranks: Tensor) -> Tensor:
        """The new states.

        Args:
            states: (tokens, width) in fp32: the site's real tokens in this pass, from any rows, and never padding.
            ranks: (tokens,): the number of each among its row's tokens at the site.
        """
        raise NotImplementedError

    def require_tokens(self, count: int, grows: bool) -> None:
        """Refuses a prompt with that many tokens at the site, if it must. With `grows`, a reply adds more."""

    def _fitted(self, value: Tensor, states: Tensor) -> Tensor:
        if value.ndim and value.shape[-1] != states.shape[1]:
            raise UserError(
                f"{type(self).__name__} got a tensor of {tuple(value.shape)}, and the states have the width "
                f"{states.shape[1]} at {self.site}."
            )
        return value.to(states.device)

    def _require_vector(self, name: str) -> None:
        """One token's states, (1, width), are taken as a vector."""
        value = getattr(self, name)
        if value.shape[:-1].numel() != 1:
            raise UserError(f"The {name} of {type(self).__name__} must be (width,), and is {tuple(value.shape)}.")
        object.__setattr__(self, name, value.flatten() if value.ndim else value)


@dataclass(frozen=True, eq=False)
class Patch(StateChange):
    """Puts given states in the place of the model's own.

    Args:
        site: Where it acts.
        states: (tokens, width), a state for each of the site's tokens, as `VLM.activations` gives them. Tokens of the
            reply beyond those are left as they are.
    """

    states: Tensor

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.states.ndim != 2 or not len(self.states):
            raise UserError(f"Patch takes states of (tokens, width), and got {tuple(self.states.shape)}.")

    def require_tokens(self, count: int, grows: bool) -> None:
        if count > len(self.states) or (count < len(self.states) and not grows):
            raise UserError(
                f"Patch holds {len(self.states)} states, and this prompt has {count} tokens at {self.site}. "
                "The two prompts' tokens must have the same layout."
            )

    def apply(self, states: Tensor, ranks: Tensor) -> Tensor:
        given = self._fitted(self.states, states)
        return torch.where(ranks[:, None] < len(given), given[ranks.clamp(max=len(given) - 1)], states)


@dataclass(frozen=True, eq=False)
class Steer(StateChange):
    """Adds `strength * vector` to each state.

    Args:
        site: Where it acts.
        vector: (width,). It is not normalised.
        strength: The factor.
    """

    vector: Tensor
    strength: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_vector("vector")
        object.__setattr__(self, "strength", float(self.strength))

    def apply(self, states: Tensor, ranks: Tensor) -> Tensor:
        return states + self.strength * self._fitted(self.vector, states)


@dataclass(frozen=True, eq=False)
class Ablate(StateChange):
    """Puts one value in the place of each state.

    Args:
        site: Where it acts.
        value: A number, or a vector (width,), such as the site's mean over a data set.
    """

    value: Tensor = 0.0  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_vector("value")

    def apply(self, states: Tensor, ranks: Tensor) -> Tensor:
        return self._fitted(self.value, states).expand_as(states)


@dataclass(frozen=True, eq=False)
class Erase(StateChange):
    """Removes a concept by LEACE (Belrose et al., 2023): the least change after which no linear probe can read it.

    Make one with `Erase.fit`. A state x becomes x - (x - mean) right.T left.T.

    Args:
        site: Where it acts.
        left: (width, rank).
        right: (rank, width).
        mean: (width,).
    """

    left: Tensor
    right: Tensor
    mean: Tensor

    @classmethod
    def fit(cls, site: Site, states: Tensor, labels: Any) -> Self:
        """The eraser for these examples.

        Args:
            site: Where the states are from, and where it will act.
            states: (examples, width).
            labels: One for each example. Floats are amounts, and anything else names a class.
        """
        from concept_erasure import LeaceEraser

        labels = labels.tolist() if hasattr(labels, "tolist") else list(labels)
        if states.ndim != 2 or len(states) != len(labels) or len(set(labels)) < 2:
            raise UserError(
                f"Erase.fit takes states of (examples, width) and a label for each, not all equal. It got "
                f"{tuple(states.shape)} and {len(labels)} labels."
            )
        amounts = all(isinstance(label, float) for label in labels)
        concept = labels if amounts else [[label == each for each in dict.fromkeys(labels)] for label in labels]
        # LEACE's default tolerance would leave traces of a concept that has little variance.
        eraser = LeaceEraser.fit(states.detach().cpu().double(), torch.tensor(concept).double(), svd_tol=1e-6)
        return cls(site, eraser.proj_left, eraser.proj_right, eraser.bias)

    def apply(self, states: Tensor, ranks: Tensor) -> Tensor:
        centred = states - self._fitted(self.mean, states)
        return states - centred @ self.right.to(states.device).T @ self.left.to(states.device).T


@dataclass(frozen=True, eq=False)
class KnockOut(Intervention):
    """Keeps some tokens from attending to others, in all heads. The remaining weights are normalised again.

    A token that would be left with nothing to attend to attends to itself.

    Args:
        layers: One layer or several. Those without attention, such as recurrent ones, are passed over.
        queries: The tokens that may not look, named as in `Site`.
        keys: The tokens at which they may not look.
    """

    layers: Any
    queries: Any = "text"
    keys: Any = "image"

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(sorted(whole_numbers("layers", self.layers))))
        for name in ("queries", "keys"):
            object.__setattr__(self, name, checked_tokens(name, getattr(self, name)))


_SAVED = {kind.__name__: kind for kind in (Patch, Steer, Ablate, Erase, KnockOut, Site, Box)}


def checked_interventions(given: Any) -> tuple[Intervention, ...]:
    """From one intervention, several, or None."""
    found = tuple(given) if isinstance(given, Iterable) else () if given is None else (given,)
    if wrong := [each for each in found if not isinstance(each, StateChange | KnockOut)]:
        raise UserError(f"Expected interventions such as Steer or Patch, and got a {type(wrong[0]).__name__}.")
    return found


def pack(interventions: Sequence[Intervention]) -> tuple[list[Any], dict[str, Tensor]]:
    """As JSON, and the tensors that it names. A file may name no code, so a class of the user's is refused."""
    tensors: dict[str, Tensor] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, Tensor):
            tensors[name := f"intervention.{len(tensors)}"] = value.clone()
            return {"tensor": name}
        if type(value) in _SAVED.values():
            return {"kind": type(value).__name__} | {name: plain(each) for name, each in vars(value).items()}
        if isinstance(value, Intervention):
            raise UserError(f"{type(value).__name__} is your own code, which a file cannot hold.")
        return value

    return list(map(plain, interventions)), tensors


def unpack(value: Any, tensors: dict[str, Tensor]) -> Any:
    """The inverse of `pack`."""
    if isinstance(value, list):
        return [unpack(each, tensors) for each in value]
    if not isinstance(value, dict):
        return value
    if "tensor" in value:
        return tensors[value["tensor"]]
    return _SAVED[value["kind"]](**{name: unpack(each, tensors) for name, each in value.items() if name != "kind"})
