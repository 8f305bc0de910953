"""A Qwen2-VL so narrow that its products cost next to nothing, whose replies have lengths that we choose."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import AutoModelForImageTextToText

from lit_hallu.backbone import Backbone, Row
from lit_hallu.backbone.engine import Decoding, Draft, Sampler
from lit_hallu.backbone.loading import ModelSettings
from lit_hallu.messages import Draw, Prompt, Reply
from tests import tiny_models

_WIDTH = 16


def narrow_backbone(cache: Path, layers: int, tower_layers: int = 1, rows: int | None = None) -> Backbone:
    processor, config = tiny_models.qwen("qwen2_vl")
    text = {"hidden_size": _WIDTH, "intermediate_size": _WIDTH, "num_attention_heads": 1, "num_key_value_heads": 1}
    config.text_config.update(text | {"num_hidden_layers": layers, "layer_types": ["full_attention"] * layers})
    config.vision_config.update({"hidden_size": _WIDTH, "depth": tower_layers})
    model = AutoModelForImageTextToText.from_config(config).eval()
    return Backbone.of_loaded(model, processor, cache, ModelSettings(batch_size=rows, batch_tokens=2**30))


class _Scripted(Sampler):
    def __init__(self, tokens: list[int]) -> None:
        self.draw, self._tokens = Draw(1.0, 1, 0, 0), iter(tokens)

    def pick(self, logits: Tensor, tokens: list[int]) -> int:
        return next(self._tokens)


def write_lengths(backbone: Backbone, lengths: Sequence[int], limit: int, name: Any) -> list[Reply]:
    """Replies of these lengths, through the scheduler and the decoding loop of `Backbone.generate`."""
    word, end = backbone.chat.yes_no[0], backbone.chat.end_token
    prompts = {Prompt(None, f"{name} {at}"): length for at, length in enumerate(lengths)}

    def start(row: Row) -> Draft:
        return Draft([row], _Scripted([word] * (prompts[row.origin] - 1) + [end]))

    decoding = Decoding(lambda states, _: (backbone.head(states[:, 0]), None), limit, start)
    return backbone.decode(list(prompts), decoding, name, "")
