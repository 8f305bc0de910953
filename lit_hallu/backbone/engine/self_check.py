"""What we learn from a model when we first meet it: its head, and that our fast path equals its own forward pass."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.distributed.tensor import DTensor

from lit_hallu.backbone.engine.batch import Row, answer_states, pass_inputs
from lit_hallu.backbone.engine.memory import is_out_of_memory
from lit_hallu.backbone.engine.network import Network
from lit_hallu.backbone.head import Head
from lit_hallu.backbone.loading.source import Source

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
    layer = model.lm_head
    known = torch.linspace(-40, 40, layer.out_features)
    known[:2] = torch.tensor([2.0**-20, 2.0**40])
    seen = []

    def substitute(_: Any, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
        seen.append(arguments[0][0])
        return known.to(output.device).expand(output.shape).clone()

    with layer.register_forward_hook(substitute):
        logits = model(**inputs, use_cache=False).logits[0, -1].float().cpu()
    scale, top = float(logits[0] / known[0]), float(logits[1])
    cap = top if top < scale * 2.0**39 else None
    head = Head(_copy(layer.weight), None if layer.bias is None else _copy(layer.bias), scale, cap)
    explained = logits.shape == known.shape and torch.allclose(head.finish(known), logits, rtol=1e-3, atol=1e-3)
    return head if explained else None, seen[0]


def _errors(states: Tensor, expected: Tensor) -> Tensor:
    """For each token, the distance as a share of the expected state's length."""
    return (states.float() - expected.float()).norm(dim=1) / expected.float().norm(dim=1)


def _own_pass(model: Any, network: Network) -> tuple[Image.Image, Head | None, Tensor]:
    image = Image.effect_mandelbrot((96, 64), (-2, -1, 1, 1), 20).convert("RGB")
    with network.running():
        return image, *read_head(model, network.place(network.chat.inputs(image, _TURNS)))


def examine(source: Source, model: Any, network: Network) -> Head:
    """Returns the head, or refuses a model whose logits are no simple function of its final states."""
    _, head, _ = _own_pass(model, network)
    source.require([] if head else ["logits that are lm_head's output, at most scaled and capped"])
    assert head is not None
    return head


def fast_path_fault(source: Source, network: Network) -> str:
    """Why our passes do not reproduce the model's own forward pass, or "" if they do.

    One whole pass over cached features repeats the model's arithmetic, so it must agree closely in every dtype.
    A padded batch with a key/value cache rounds differently, and so is held to less in half precision.
    """
    if not network.fast:
        return ""
    if not hasattr(network.body, "get_image_features"):
        return "it has no get_image_features"
    image, _, expected = _own_pass(network.model, network)
    try:
        encoded, other = network.encode(image), network.encode(Image.new("RGB", (64, 96), "red"))
        prompt = network.chat.prompt(_TURNS, encoded.cut)
        whole = network.read(**pass_inputs(network, [Row(encoded, prompt)]))[0]
        half = len(prompt) // 2
        rows = [Row(encoded, prompt[:half], (*prompt[half:], 0)), Row(other, prompt[1:], (0,))]
        batched = answer_states(network, rows)[0]
        errors = [_errors(whole, expected).max(), _errors(batched, expected[-len(batched) :]).mean()]
    except (TypeError, ValueError, AttributeError, KeyError, IndexError, RuntimeError) as error:
        if is_out_of_memory(error):  # says nothing about the model, and the verdict is kept
            raise
        return f"its forward pass does not take image features computed beforehand ({error})"
    exact = network.dtype == torch.float32 and not getattr(network.model, "is_quantized", False)
    for error_share, limit in zip(map(float, errors), (1e-3, 1e-3) if exact else (0.02, 0.25), strict=True):
        if not all(network.ranks.gather(error_share < limit)):
            return f"cached images do not reproduce its final states (off by {error_share:.1%})"
    return ""


def notes(source: Source, fallback: str) -> list[str]:
    """What a reader of the model's results must know about how it ran."""
    slower = (
        f"{source.settings.name} runs on transformers' own generate and forward pass, because {fallback}. "
        "That is slower than lit_hallu's fast path: no image is cached or shared among prompts."
    )
    return [*([slower] if fallback else []), *source.chat.notes]
