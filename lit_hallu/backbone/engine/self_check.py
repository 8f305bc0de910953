"""What we learn from a model when we first meet it: its head, and whether our engine equals its own forward pass."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.distributed.tensor import DTensor

from lit_hallu.backbone.engine.base import Engine
from lit_hallu.backbone.engine.memory import is_out_of_memory
from lit_hallu.backbone.head import Head
from lit_hallu.backbone.interventions.hooks import Tap, tapped
from lit_hallu.backbone.loading.processor import image_inputs
from lit_hallu.backbone.numerics import own_numerics, relative_errors
from lit_hallu.backbone.rows import Row

_TURNS = ("What does it show, and where in the picture is it?",)


def _copy(parameter: Tensor) -> Tensor:
    """A copy of its own, which is what unties the head from the input embedding."""
    whole = parameter.full_tensor() if isinstance(parameter, DTensor) else parameter
    return whole.detach().to("cpu", copy=True)


@torch.no_grad()
def read_head(model: Any, inputs: dict[str, Tensor]) -> tuple[Head | None, Tensor]:
    """The head, and the final states of the model's own forward pass.

    Configs name a scale or cap in many ways, so we measure both: known numbers take the place of lm_head's
    output, and we see what the model makes of them. The head is None if no scale and cap explain that.
    """
    layer, final_states = model.lm_head, list[Tensor]()
    known = torch.linspace(-40, 40, layer.out_features)
    known[:2] = torch.tensor([2.0**-20, 2.0**40])
    substitute = Tap(layer, "output", lambda output: known.to(output.device).expand(output.shape).clone())
    with tapped([Tap(layer, "input", final_states.append), substitute]):
        logits = model(**inputs, use_cache=False).logits[0, -1].float().cpu()
    scale, top = float(logits[0] / known[0]), float(logits[1])
    cap = top if top < scale * 2.0**39 else None
    head = Head(_copy(layer.weight), None if layer.bias is None else _copy(layer.bias), scale, cap)
    explained = logits.shape == known.shape and torch.allclose(head.finish(known), logits, rtol=1e-3, atol=1e-3)
    return head if explained else None, final_states[0][0]


def examine(engine: Engine) -> tuple[Head, str]:
    """The model's head; and why the engine does not reproduce the model's own forward pass, or "" if it does."""
    image = Image.effect_mandelbrot((96, 64), (-2, -1, 1, 1), 20).convert("RGB")
    with own_numerics(engine.device):
        head, expected = read_head(engine.model, engine.place(engine.chat.inputs(image, _TURNS)))
        engine.source.require([] if head else ["logits that are lm_head's output, at most scaled and capped"])
        assert head is not None
        return head, _fault(engine, image, expected) if engine.shares_images else ""


@torch.no_grad()
def _fault(engine: Engine, image: Image.Image, expected: Tensor) -> str:
    """One whole pass over cached features repeats the model's arithmetic, so it must agree closely in every dtype.

    A padded batch with a key/value cache rounds differently, and so is held to less in half precision.
    """
    if not hasattr(engine.model.base_model, "get_image_features"):
        return "it has no get_image_features"
    try:
        encoded = engine.encode(image_inputs(engine.chat, image))
        other = engine.encode(image_inputs(engine.chat, Image.new("RGB", (64, 96), "red")))
        prompt = engine.chat.prompt(_TURNS, encoded.cut)
        (whole,) = engine.forward([Row(encoded, prompt)])
        half = len(prompt) // 2
        batched, _ = engine.answer_states([Row(encoded, prompt[:half], (*prompt[half:], 0)), Row(other, prompt[1:])])
        errors = [relative_errors(whole, expected).max(), relative_errors(batched, expected[-len(batched) :]).mean()]
    except (TypeError, ValueError, AttributeError, KeyError, IndexError, RuntimeError) as error:
        if is_out_of_memory(error):  # says nothing about the model, and the verdict is kept
            raise
        return f"its forward pass does not take image features computed beforehand ({error})"
    exact = engine.dtype == torch.float32 and not getattr(engine.model, "is_quantized", False)
    for error_share, limit in zip(map(float, errors), (1e-3, 1e-3) if exact else (0.02, 0.25), strict=True):
        if not all(engine.ranks.gather(error_share < limit)):
            return f"cached images do not reproduce its final states (off by {error_share:.1%})"
    return ""
