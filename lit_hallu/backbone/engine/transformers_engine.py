"""The engine for a model that ours does not fit: transformers' own `generate` and forward pass.

Nothing is shared among prompts, so the vision tower runs once for each. Only prompts of one shape run together.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_hallu.backbone.engine.base import Engine
from lit_hallu.backbone.engine.generation import Decoding, Draft, scored_states
from lit_hallu.backbone.interventions.hooks import Hooks, PassLayout, Tap, tapped
from lit_hallu.backbone.numerics import own_numerics
from lit_hallu.backbone.rows import EncodedImage, Row, mean_patch
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError

T = TypeVar("T")


def _shape(row: Row) -> tuple[Any, ...]:
    return len(row.image.ids + row.text), *(value.shape[1:] for value in row.image.part("image/").values())


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


class TransformersEngine(Engine):
    """Its `EncodedImage` holds what the processor made of the image, which is too large to be worth caching."""

    shares_images = False

    def encode(self, inputs: dict[str, Tensor], picture: Picture | None = None) -> EncodedImage:
        image, pixels = self._split_image(inputs, picture)
        image.tensors |= {f"image/{name}": value for name, value in pixels.items()}
        return image

    def runs_alone(self, row: Row) -> bool:
        return self.source.has_custom_code or bool(self.image_taps(row.origin.picture))

    def _inputs(self, rows: Sequence[Row]) -> tuple[dict[str, Tensor], Tensor]:
        """What the processor would give for the rows together; and the tokens' positions."""
        inputs, positions = self._token_inputs(rows)
        images = [row.image.part("image/") for row in rows if row.image.ids]
        if self.source.has_custom_code and (positions < 0).any():
            raise UserError("This decoder runs prompts of unequal lengths together, so your hooks would see padding.")
        if len(images) > 1 and self.image_taps(rows[0].origin.picture):
            raise UserError("On this model, a decoder that shows two images cannot be used with a vision site.")
        inputs |= {name: torch.cat([image[name] for image in images]) for name in (images[0] if images else ())}
        self.on_pass("prefill", positions.numel())
        return self.place(inputs), positions

    def _taps(self, layout: PassLayout, hooks: Sequence[Hooks]) -> list[Tap]:
        return [tap for each in (*self.hooks, *hooks) for tap in each.taps(layout)]

    @contextmanager
    def _running(self, rows: Sequence[Row]) -> Iterator[list[Tensor]]:
        """Yields a list that gets the final states of each pass. The model's own head gets the last token only."""
        states: list[Tensor] = []

        def take(final: Tensor) -> Tensor:
            states.append(final)
            return final[:, -1:]

        taps = [Tap(self.model.lm_head, "input", take), *self.image_taps(rows[0].origin.picture)]
        with own_numerics(self.device), self._autocast(), tapped(taps):
            yield states

    def forward(self, rows: Sequence[Row], hooks: Sequence[Hooks] = ()) -> list[Tensor]:
        results: dict[Row, Tensor] = {}
        for group in _grouped(rows, lambda row: row if self.runs_alone(row) else (row.image, _shape(row))):
            inputs, positions = self._inputs(group)
            layout = PassLayout([[row] for row in group], positions, positions)
            with self._running(group) as states, tapped(self._taps(layout, hooks)):
                output = self.model(**inputs, use_cache=False)
            results.update(zip(group, states[0], strict=True))
            if (patches := getattr(output.get("image_outputs"), "last_hidden_state", None)) is not None:
                mask = inputs.get("pixel_attention_mask")
                real = patches[mask.bool()] if mask is not None and mask.shape == patches.shape[:-1] else patches
                group[0].image.tensors["encoder"] = mean_patch(real)
        return [results[row] for row in rows]

    @torch.no_grad()
    def answer_states(self, rows: Sequence[Row], hooks: Sequence[Hooks] = ()) -> list[Tensor]:
        return [row.predicting(states).clone() for row, states in zip(rows, self.forward(rows, hooks), strict=True)]

    def write_replies(self, admit: Callable[[], Sequence[Draft]], decoding: Decoding) -> Iterator[Draft]:
        def shape(draft: Draft) -> Hashable:
            return draft if self.runs_alone(draft.views[0]) else tuple(map(_shape, draft.views))

        hooks = decoding.hooks()
        while drafts := admit():
            for group in _grouped(drafts, shape):
                self._generate(group, decoding, hooks)
                yield from group

    @torch.no_grad()
    def _generate(self, drafts: Sequence[Draft], decoding: Decoding, hooks: Sequence[Hooks]) -> None:
        """`generate` makes the passes. Our `decoding` chooses each token, and a logits processor forces that choice."""
        from transformers import GenerationConfig, LogitsProcessorList

        rows, end = [row for draft in drafts for row in draft.views], self.chat.end_token
        for each in hooks:
            each.prepare(rows)
        inputs, keys = self._inputs(rows)
        lines = [[row] for row in rows]

        def force(_: Tensor, logits: Tensor) -> Tensor:
            nonlocal keys
            this_pass.close()
            self.on_pass("decoding", len(rows))
            if active := [at for at, draft in enumerate(drafts) if not draft.ended]:
                with own_numerics(self.device):
                    scored = scored_states(states.pop()[:, -1:], hooks, len(drafts))
                    decoding.extend([drafts[at] for at in active], scored[active], self.chat)
            keys = torch.cat([keys, keys[:, -1:] + 1], 1)
            this_pass.enter_context(tapped(self._taps(PassLayout(lines, keys[:, -1:], keys, True), hooks)))
            chosen = keys.new_tensor(
                [end if draft.ended else draft.tokens[-1] for draft in drafts for _ in draft.views]
            )
            return F.one_hot(chosen, logits.shape[1]).to(logits).log()

        # The model's own settings may ask for sampling or beams.
        self.model.generation_config = GenerationConfig(eos_token_id=end, pad_token_id=end)
        with self._running(rows) as states, ExitStack() as this_pass:
            this_pass.enter_context(tapped(self._taps(PassLayout(lines, keys, keys, True), hooks)))
            processors = LogitsProcessorList([force])
            self.model.generate(**inputs, max_new_tokens=decoding.max_new_tokens, logits_processor=processors)
