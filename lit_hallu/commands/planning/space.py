"""The memory and the disk that a `fit` will need."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import torch
from torch import nn

from lit_hallu.backbone.engine import Limits, limits_for
from lit_hallu.backbone.loading import Sizes, block_names, language_model, measure, skeleton
from lit_hallu.commands.planning.work import PROMPT_TOKENS, Run
from lit_hallu.methods.base import Method
from lit_hallu.methods.head_method import HeadMethod

_RUNTIME = 1.2e9  # Python and its libraries, or the CUDA context
_ASSUMED_IMAGE_TOKENS = 1024
_LOGIT_COPIES = 4
_VERDICT_TOKENS = 2  # Yes or No, and the end


@dataclass(frozen=True)
class Footprint:
    """A run of a method with the backbone in `dtype`. Sizes are in bytes."""

    method: Method
    run: Run
    dtype: torch.dtype
    devices: int = 1
    nodes: int = 1
    shards: int = 1  # the ranks that share one copy of the weights

    @cached_property
    def sizes(self) -> Sizes:
        return measure(self.method.backbone.source, self.dtype)

    @cached_property
    def _outline(self) -> nn.Module:
        return skeleton(self.method.backbone.source)

    @property
    def sharded(self) -> bool:
        return self.shards > 1

    @property
    def image_tokens(self) -> int:
        return self.sizes.image_tokens or _ASSUMED_IMAGE_TOKENS

    @property
    def prompt_tokens(self) -> int:
        return self.image_tokens + PROMPT_TOKENS

    @property
    def tower_layers(self) -> int:
        return max(len(block_names(self._outline)) - self.sizes.layers, 0)

    @property
    def tunes_all(self) -> bool:
        return bool(self.run.work.trained_examples) and not self.method.options.get("rank")

    @property
    def trained_numbers(self) -> int:
        if isinstance(self.method, HeadMethod):
            return self.sizes.head_numbers
        language = language_model(self._outline)
        if self.tunes_all:
            return self.sizes.head_numbers + sum(each.numel() for each in language.parameters())
        linear = (each for each in language.modules() if isinstance(each, nn.Linear))
        return self.method.options.get("rank", 0) * sum(sum(each.weight.shape) for each in linear)

    @property
    def _weights(self) -> float:
        whole = self.sizes.weight_bytes
        return whole / self.shards + self.sizes.gathered_bytes if self.sharded else whole

    def limits(self, memory: float, on_cpu: bool) -> Limits:
        """The batches that the run will choose on a device with that much free."""
        free = memory / (self.devices if on_cpu else 1) - self._weights - _RUNTIME
        return limits_for(self.sizes, self.method.backbone.settings, free, on_cpu)

    def _batch(self, limits: Limits) -> float:
        """The most that any call holds: kept keys and values, one pass over prompts, and the logits."""
        sizes, prompt = self.sizes, self.prompt_tokens

        def held(replies: int, limit: int) -> float:
            rows = min(limits.rows_of(prompt + limit), -(-replies // self.devices))
            passing = min(rows, max(limits.pass_tokens // prompt, 1)) * prompt
            row = (prompt + limit) * sizes.kv_bytes + limit * sizes.state_bytes + 4 * _LOGIT_COPIES * sizes.vocabulary
            return rows * row + passing * (sizes.activation_bytes + 2 * sizes.kv_bytes)

        return max(held(call.replies, call.limit) for call in self.run.untouched)

    def _phases(self, limits: Limits, on_cpu: bool) -> list[dict[str, float]]:
        sizes, work, head = self.sizes, self.run.work, 4.0 * self.sizes.head_numbers
        model = {"backbone weights": self._weights, "head in fp32": head}
        generating = model | {"keys, values and activations of a batch": self._batch(limits)}
        if work.trained_examples:  # the guard's batches then take what is left
            answer = self.run.given_tokens
            kept = (
                self.prompt_tokens + answer
            ) * sizes.layers * sizes.activation_bytes + 16 * answer * sizes.vocabulary
            tuning = {"trained weights, gradients and optimiser": 16.0 * self.trained_numbers}
            return [generating, model | tuning | {"activations of two passes": 2 * kept}]
        if not work.trained_samples:
            return [generating]
        training = {
            **({"backbone weights": sizes.weight_bytes / self.shards} if self.sharded else {}),
            "head, gradient and optimiser in fp32": head * (4 + (self.devices > 1)),
            "logits of a chunk": 4.0 * sizes.vocabulary * self.method.options.get("chunk_tokens", 512),
        }
        # On a GPU the two take turns. On a CPU the optimiser has nowhere else to wait.
        return [training | generating] if on_cpu else [generating, training]

    def memory(self, memory: float, on_cpu: bool) -> dict[str, float]:
        """On each device, in the phase that needs most."""
        phases = self._phases(self.limits(memory, on_cpu), on_cpu)
        return max(phases, key=lambda parts: sum(parts.values())) | {"runtime": _RUNTIME}

    @property
    def cache(self) -> dict[str, float]:
        """An edited language model has states of its own. A trained head's replies leave none."""
        run, work, state = self.run, self.run.work, self.sizes.state_bytes
        calls = run.untouched if isinstance(self.method, HeadMethod) else chain(*run.stages.values())
        tokens = sum(sum(call.lengths) for call in calls) + work.questions * _VERDICT_TOKENS
        images = run.images - (0 if work.trained_examples else work.reference_images + work.question_images)
        return {
            "image features": 0.0 if self.method.backbone.source.fallback else images * self.image_tokens * state,
            "final states": (tokens + work.given_answers * run.given_tokens) * state,
            "untouched head": self.sizes.head_numbers * self.dtype.itemsize,
        }

    @property
    def checkpoint(self) -> float:
        """The trained weights in fp32, with the optimiser's two moments if there is one."""
        descends = self.run.work.trained_samples or self.run.work.trained_examples
        return 4.0 * self.trained_numbers * (3 if descends else 1)

    @property
    def run_folder(self) -> float:
        """At most: a head's file holds only the rows that changed. LoRA is also saved as an adapter."""
        files = 2 if self.run.work.trained_examples and not self.tunes_all else 1
        return self.checkpoint + 4.0 * self.trained_numbers * files
