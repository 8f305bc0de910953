"""The seconds that each stage of a `fit` will take on a device, from its operations and the bytes that it moves."""

import math
from dataclasses import dataclass
from functools import cached_property

from lit_hallu.backbone.engine import Limits, schedule
from lit_hallu.commands.planning import devices as speeds
from lit_hallu.commands.planning.devices import Device
from lit_hallu.commands.planning.space import Footprint
from lit_hallu.commands.planning.work import PROMPT_TOKENS, Call
from lit_hallu.methods.head_method import HeadMethod

_START_SECONDS = 40.0  # imports, the first-load check, bootstrap intervals and the report
_ANNOTATION_SECONDS = 0.3e-3  # for a photo
_OPTIMISER_BYTES = 40  # for each trained number: its gradient is written and measured, and AdamW reads and writes all


@dataclass(frozen=True)
class Timing:
    """With an empty cache. Only within one pass do Python and an accelerator work at once."""

    footprint: Footprint
    device: Device
    local_photos: bool  # all of these are checked, and not only those that are used

    @cached_property
    def limits(self) -> Limits:
        return self.footprint.limits(self.device.memory, self.device.on_cpu)

    def _share(self, count: float) -> int:
        """One rank's. On a CPU the ranks share the cores, and gain nothing."""
        return math.ceil(count / (1 if self.device.on_cpu else self.footprint.devices))

    def _bandwidth(self, ranks: int) -> float:
        in_one_node = ranks <= self.footprint.devices // self.footprint.nodes
        return speeds.LINK_BANDWIDTH if in_one_node else speeds.NETWORK_BANDWIDTH

    def _pass(self, python: float, computing: float, weight_bytes: float) -> float:
        python *= self.device.issuing
        computing += self.footprint.sharded * weight_bytes / self._bandwidth(self.footprint.shards)
        return python + computing if self.device.on_cpu else max(python, computing)

    def _language(self, tokens: float, moved_bytes: float = 0, times: int = 1) -> float:
        """One pass of the language model over so many tokens. Forward and back, it costs 2 or 3 `times` as much."""
        sizes = self.footprint.sizes
        weights = sizes.language_parameters * self.footprint.dtype.itemsize
        computing = self.device.seconds(2 * sizes.language_parameters * tokens, moved_bytes=weights + moved_bytes)
        return times * self._pass(sizes.layers * speeds.LAYER_SECONDS, computing, weights)

    def _head(self, tokens: float) -> float:
        numbers = self.footprint.sizes.head_numbers
        return self.device.seconds(fp32_flops=2 * numbers * tokens, moved_bytes=4 * numbers)

    def _generating(self, call: Call) -> float:
        footprint, lengths = self.footprint, call.lengths[: self._share(call.replies)]
        if not lengths:
            return 0.0
        planned = schedule([(footprint.prompt_tokens, length) for length in lengths], call.limit, self.limits)
        prompts = self._share(call.images) * footprint.image_tokens + len(lengths) * PROMPT_TOKENS
        # A step reads each row's keys and values as far as the longest row's, masked or not.
        row_bytes = (footprint.prompt_tokens + max(lengths)) * footprint.sizes.kv_bytes

        def steps(count: float, tokens: float) -> float:
            rows = tokens / max(count, 1)
            return count * (self._language(rows, rows * row_bytes) + self._head(rows) + rows * speeds.TOKEN_SECONDS)

        # The batch is full until the last reply has started, and then drains.
        full = (sum(lengths) - sum(lengths[-planned.rows :]) / 2) // planned.rows if len(lengths) > planned.rows else 0
        decoding = steps(full, full * planned.rows) + steps(planned.steps - full, sum(lengths) - full * planned.rows)
        return decoding + planned.prefills * self._language(prompts / planned.prefills)

    def _reading(self, answers: int, answer_tokens: float) -> float:
        """A batch of given answers has a pass for its prompts, and one for its answers, padded to twice their mean."""
        prompt, answers = self.footprint.prompt_tokens, self._share(answers)
        rows = min(max(self.limits.pass_tokens // (prompt + answer_tokens), 1), self.limits.rows, max(answers, 1))
        return answers / rows * (self._language(rows * prompt) + self._language(rows * answer_tokens * 2))

    def _tower(self) -> float:
        """An image at a time."""
        footprint, sizes = self.footprint, self.footprint.sizes
        weights = (
            max(sizes.parameters - sizes.language_parameters - 2 * sizes.head_numbers, 0) * footprint.dtype.itemsize
        )
        computing = self.device.seconds(sizes.vision_flops, moved_bytes=weights)
        one = self._pass(footprint.tower_layers * speeds.TOWER_LAYER_SECONDS, computing, weights)
        return self._share(footprint.run.images) * one

    def _training(self) -> float:
        footprint, run, work = self.footprint, self.footprint.run, self.footprint.run.work
        batch_size, answer = footprint.method.options.get("batch_size", 1), run.given_tokens
        step = self.device.seconds(moved_bytes=_OPTIMISER_BYTES * footprint.trained_numbers)
        step += (footprint.devices > 1) * 8 * footprint.trained_numbers / self._bandwidth(footprint.devices)
        epoch = (work.trained_samples + work.trained_examples) / batch_size * step
        epoch += 2 * self._head(self._share(work.trained_samples) * answer)
        epoch += self._share(work.trained_samples) * answer * footprint.sizes.state_bytes / speeds.DISK_BANDWIDTH
        # LoRA spares the weights' gradients, and more than makes up for it in operations to issue.
        language = self._language(footprint.prompt_tokens + answer, times=3)
        epoch += work.trained_examples * (language + (3 if footprint.tunes_all else 2) * self._head(answer))
        rereading = self._share(work.reread_captions) * self._head(answer)
        return run.epochs * epoch + rereading

    def _files(self) -> float:
        """The weights are hashed once, and loaded again after training. Each trained model is hashed and saved."""
        footprint, run = self.footprint, self.footprint.run
        weights = footprint.sizes.parameters * footprint.dtype.itemsize
        head_only = isinstance(footprint.method, HeadMethod)
        loads = 1 + (run.epochs if run.work.trained_samples else 0 if head_only else 2)
        written = (run.epochs - 1) * footprint.checkpoint + footprint.run_folder
        hashed = weights + 4 * footprint.trained_numbers * (run.epochs * run.work.trials + 3)
        return (loads * weights + written) / speeds.DISK_BANDWIDTH + hashed / speeds.HASH_BANDWIDTH

    def stages(self) -> dict[str, float]:
        footprint, run, workers = self.footprint, self.footprint.run, self.device.workers
        checked = max(run.photos * self.local_photos, run.images) * speeds.CHECKING_SECONDS / workers
        generating = {stage: sum(map(self._generating, calls)) for stage, calls in run.stages.items()}
        given = self._reading(run.work.given_answers, run.given_tokens) + self._reading(run.work.questions, 1)
        seconds = {
            "start, reading the data, and the report": _START_SECONDS + run.photos * _ANNOTATION_SECONDS + checked,
            "hashing, loading and saving weights": self._files(),
            "preparing images": self._share(run.images) * speeds.PREPARING_SECONDS / workers,
            "vision tower": self._tower(),
            "mining": generating.pop("mining"),
            "states of given answers": given,
            "training": self._training(),
            **generating,
            "writing the cache": self._share(sum(footprint.cache.values())) / speeds.DISK_BANDWIDTH,
        }
        return {stage: value for stage, value in seconds.items() if value}
