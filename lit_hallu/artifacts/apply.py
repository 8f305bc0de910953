"""Putting a trained head or edit into a plain transformers model."""

import warnings
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from lit_hallu.artifacts.edit_file import EditFile
from lit_hallu.artifacts.head_file import APPLIED, HeadFile
from lit_hallu.artifacts.locating import open_trained
from lit_hallu.backbone import outside_inference_mode
from lit_hallu.backbone.loading import embedding_name, plain_model, untie
from lit_hallu.errors import UserError

Model = TypeVar("Model")


def _set_head(model: Any, weight: Tensor) -> None:
    """As a parameter of its own, which stays untied."""
    former = model.lm_head.weight
    model.lm_head.weight = nn.Parameter(weight.to(former.device, former.dtype, copy=True), former.requires_grad)
    untie(model)


def warn_of_rounding(file: HeadFile, weight: Tensor, former: Tensor) -> None:
    """If the dtype of `former`, the untouched head, cannot hold the change that training made to it."""
    change, error = (weight - former.float().cpu()).norm(), (weight - weight.to(former.dtype).float()).norm()
    if error > change / 4 and not torch.equal(weight.to(former.dtype), former.cpu()):
        warnings.warn(
            f"Rounding to {former.dtype} alters the change in {file.path.name} by {float(error / change):.0%}. "
            "Keep the model in float32, or use the head through lit_hallu.VLM, which keeps it in float32.",
            stacklevel=4,
        )


def _add_adapter(model: Any, factors: dict[str, tuple[Tensor, Tensor]]) -> None:
    from peft import LoraConfig

    language = embedding_name(model).rpartition(".")[0]
    ranks = {f"{language}.{name}": len(down) for name, (_, down) in factors.items()}
    rank = max(ranks.values())
    others = {name: own for name, own in ranks.items() if own != rank}
    flags, modes = {p: p.requires_grad for p in model.parameters()}, {m: m.training for m in model.modules()}
    config = LoraConfig(r=rank, lora_alpha=rank, target_modules=list(ranks), rank_pattern=others, alpha_pattern=others)
    with torch.random.fork_rng([]):
        model.add_adapter(config)
    for name, (up, down) in zip(ranks, factors.values(), strict=True):
        layer = model.get_submodule(name)
        layer.lora_A.default.weight.copy_(down)
        layer.lora_B.default.weight.copy_(up)
    for parameter in model.parameters():
        parameter.requires_grad = flags.get(parameter, False)
    for module in model.modules():
        module.training = modes.get(module, model.training)


def _apply_edit(model: Any, edit: EditFile) -> None:
    edit.require_weights_only()
    quantised, factors = getattr(model, "is_quantized", False), edit.factors()
    if quantised and edit.replaced:
        raise UserError(f"{edit.path} replaces weights, which cannot be done in a quantised model.")
    if edit.changes_head or edit.replaced:  # first, so that a new embedding leaves a tied head alone
        _set_head(model, edit.weight(model.lm_head.weight))
    edit.replace_weights(model)
    if model.dtype == torch.float32 and not quantised:
        edit.merge_factors(model)
    elif factors:
        _add_adapter(model, factors)
    setattr(model.config, APPLIED, edit.key)


def put_into(model: Any, file: HeadFile) -> None:
    """`apply_head`, for a plain model that is known to be the file's base model."""
    with outside_inference_mode(), torch.no_grad():
        if isinstance(file, EditFile):
            _apply_edit(model, file)
        else:
            weight = file.weight(model.lm_head.weight)
            warn_of_rounding(file, weight, model.lm_head.weight)
            _set_head(model, weight)


def apply_head(model: Model, place: str | Path | HeadFile) -> Model:
    """Put a trained head or edit into a transformers model, in place, and return the model.

    A tied head is untied. A low-rank edit is merged into fp32 weights. In half precision, where merging would round
    most of it away, it becomes a peft adapter.

    Args:
        model: A transformers model with an `lm_head`. Another base model than the trained one is refused, unchanged.
        place: A file, a run folder, a hub id or an `hf://` path.
    """
    file, plain = open_trained(place), plain_model(model)
    if not isinstance(getattr(plain, "lm_head", None), nn.Linear) or not plain.lm_head.weight.is_floating_point():
        raise UserError(f"{type(plain).__name__} has no lm_head in floating point. Use AutoModelForImageTextToText.")
    if plain.lm_head.weight.is_meta:
        raise UserError("The model's lm_head is offloaded or not loaded, so it cannot be changed.")
    if isinstance(file, EditFile) and getattr(plain.config, APPLIED, "") == file.key:
        return model
    file.require_base(plain)
    put_into(plain, file)
    return model
