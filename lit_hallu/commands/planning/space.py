"""The memory and the disk that a `fit` will need."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import nn

from lit_hallu.backbone.engine import limits_for
from lit_hallu.backbone.loading import Sizes, language_model, measure, skeleton
from lit_hallu.commands.planning.work import PROMPT_TOKENS, FitCounts
from lit_hallu.methods.base import Method
from lit_hallu.methods.head_method import HeadMethod

_RUNTIME = 1.2e9  # Python and its libraries, or the CUDA context
_ASSUMED_IMAGE_TOKENS = 1024
_LOGIT_COPIES = 4


@dataclass(frozen=True)
class Footprint:
    """A run of a method with the backbone in `dtype`. Sizes are in bytes."""

    method: Method
    counts: FitCounts
    dtype: torch.dtype
    devices: int = 1
    shards: int = 1  # the ranks that share one copy of the weights

    @cached_property
    def sizes(self) -> Sizes:
        return measure(self.method.backbone.source, self.dtype)

    @property
    def image_tokens(self) -> int:
        return self.sizes.image_tokens or _ASSUMED_IMAGE_TOKENS

    @property
    def tunes_all(self) -> bool:
        return bool(self.counts.work.trained_examples) and not self.method.options.get("rank")

    @cached_property
    def trained_numbers(self) -> int:
        if isinstance(self.method, HeadMethod):
            return self.sizes.head_numbers
        language = language_model(skeleton(self.method.backbone.source))
        if self.tunes_all:
            return self.sizes.head_numbers + sum(each.numel() for each in language.parameters())
        linear = (each for each in language.modules() if isinstance(each, nn.Linear))
        return self.method.options.get("rank", 0) * sum(sum(each.weight.shape) for each in linear)

    def _batch(self, free: float, on_cpu: bool) -> float:
        """The most that generation holds in `free` bytes: keys and values, one pass over prompts, and the logits."""
        sizes, prompt, largest = self.sizes, self.image_tokens + PROMPT_TOKENS, 0.0
        limits = limits_for(sizes, self.method.backbone.settings, free, on_cpu)
        for replies, _, limit, *_ in self.counts.stages:
            rows = min(limits.rows_of(prompt + limit), math.ceil(replies / self.devices))
            row = (prompt + limit) * sizes.kv_bytes + limit * sizes.state_bytes + 4 * _LOGIT_COPIES * sizes.vocabulary
            prefilled = min(rows, max(limits.pass_tokens // prompt, 1)) * prompt
            largest = max(largest, rows * row + prefilled * (sizes.activation_bytes + 2 * sizes.kv_bytes))
        return largest

    def memory(self, free: float, on_cpu: bool) -> dict[str, float]:
        """On a device with `free` bytes, in the phase that needs more: generation or training."""
        sizes, work, head = self.sizes, self.counts.work, 4.0 * self.sizes.head_numbers
        sharded, shard = self.shards > 1, sizes.weight_bytes / self.shards
        weights = shard + sizes.gathered_bytes if sharded else shard
        model = {"backbone weights": weights, "head in fp32": head}
        generating = model | {
            "head in bf16": head / 2,
            "keys, values and activations of a batch": self._batch(free - weights - _RUNTIME, on_cpu),
        }
        training = {}
        if work.trained_examples:
            answer = self.counts.answer_tokens
            activations = (self.image_tokens + PROMPT_TOKENS + answer) * sizes.layers * sizes.activation_bytes
            training = model | {
                "trained weights, gradients and optimiser": 16.0 * self.trained_numbers,
                "activations of two passes": 2 * (activations + 16 * answer * sizes.vocabulary),
            }
        elif work.trained_samples:
            training = {
                "backbone weights": shard if sharded else 0,  # on a GPU, whole weights make way for the optimiser
                "head, gradient and optimiser in fp32": head * (5 if self.devices > 1 else 4),
                "logits of a chunk": 4.0 * sizes.vocabulary * self.method.options.get("chunk_tokens", 512),
            }
            if on_cpu:  # there, neither has anywhere else to wait
                training |= generating
        return max(generating, training, key=lambda parts: sum(parts.values())) | {"runtime": _RUNTIME}

    @property
    def cache(self) -> dict[str, float]:
        """An edited language model has states of its own. A trained head's replies leave none."""
        counts, work, state = self.counts, self.counts.work, self.sizes.state_bytes
        tokens = work.given_answers * counts.answer_tokens
        for stage in counts.stages:
            models = 1 if isinstance(self.method, HeadMethod) else 1 + stage.repeats
            tokens += models * stage.replies * min(stage.mean_tokens, stage.limit)
        images = counts.images - (0 if work.trained_examples else work.reference_images)
        return {
            "image features": 0.0 if self.method.backbone.source.fallback else images * self.image_tokens * state,
            "final states": tokens * state,
            "untouched head": self.sizes.head_numbers * self.dtype.itemsize,
        }

    @property
    def checkpoint(self) -> float:
        """The trained weights in fp32, with the optimiser's two moments if there is one."""
        descends = self.counts.work.trained_samples or self.counts.work.trained_examples
        return 4.0 * self.trained_numbers * (3 if descends else 1)

    @property
    def run_folder(self) -> float:
        """At most: a head's file holds only the rows that changed. LoRA is also saved as an adapter."""
        files = 2 if self.counts.work.trained_examples and not self.tunes_all else 1
        return self.checkpoint + 4.0 * self.trained_numbers * files
