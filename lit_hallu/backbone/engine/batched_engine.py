"""Our engine. Rows about one image share the pass over it, and a reply that ends gives its place to the next."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from lit_hallu.backbone.engine.base import Engine
from lit_hallu.backbone.engine.cuda_graphs import GraphedSteps
from lit_hallu.backbone.engine.generation import Decoding, Draft, scored_states
from lit_hallu.backbone.engine.kv_cache import KVCache
from lit_hallu.backbone.engine.vision_batches import VisionBatches
from lit_hallu.backbone.interventions.hooks import Hooks, PassLayout, tapped
from lit_hallu.backbone.loading.chat import shared_length
from lit_hallu.backbone.loading.processor import image_arguments
from lit_hallu.backbone.numerics import own_numerics
from lit_hallu.backbone.rows import EncodedImage, Row, batch_features, flatten_features, mean_patch
from lit_hallu.data.pictures import Picture

_DONE, _TEXT, _VISION = range(3)


class BatchedEngine(Engine):
    """Runs the vision side and the language model apart, with a key/value cache of its own.

    On sharded weights every pass is a collective, yet ranks have unequal work. So before each pass the ranks agree on
    its kind, and a rank with other plans joins in with a dummy input. Callers run as they would in one process.
    """

    shares_images = True

    @cached_property
    def _has_3d_positions(self) -> bool:
        return hasattr(self.model.base_model, "get_rope_index")

    @cached_property
    def _has_sliding_window(self) -> bool:
        text = self.model.config.get_text_config()
        layer_types = getattr(text, "layer_types", None)
        return "sliding_attention" in layer_types if layer_types else bool(getattr(text, "sliding_window", 0))

    @cached_property
    def graphs(self) -> GraphedSteps:
        return GraphedSteps()

    @cached_property
    def vision_batches(self) -> VisionBatches:
        return VisionBatches()

    def encode(self, inputs: dict[str, Tensor], picture: Picture | None = None) -> EncodedImage:
        image, pixels = self._split_image(inputs, picture)
        with tapped(self.image_taps(picture)):
            return self._with_features(image, inputs, self._features(pixels))

    def encode_all(self, inputs: Sequence[dict[str, Tensor]], pictures: Sequence[Picture]) -> list[EncodedImage]:
        if len(inputs) == 1 or self.ranks.sharded or any(map(self.image_taps, pictures)):
            return super().encode_all(inputs, pictures)
        images, pixels = zip(*map(self._split_image, inputs, pictures), strict=True)
        return list(map(self._with_features, images, inputs, self.vision_batches.run(self._features, pixels)))

    def _features(self, pixels: dict[str, Tensor]) -> dict[str, Any]:
        self._agree(_VISION)
        with torch.set_grad_enabled(any(each.differentiates for each in self.hooks)):
            output = self._vision_pass(pixels)
        return {name: value for name, value in output.items() if name not in ("hidden_states", "attentions")}

    def _with_features(self, image: EncodedImage, inputs: dict[str, Tensor], features: dict[str, Any]) -> EncodedImage:
        self.on_pass("encoding images", 1)
        if self._has_3d_positions:
            image.tensors["positions"] = self.model.base_model.get_rope_index(**inputs)[0][:, 0, : len(image.ids)]
        else:
            image.tensors["positions"] = torch.arange(len(image.ids))[None]
        if (patches := features.pop("last_hidden_state", None)) is not None:  # the language model never reads these
            image.tensors["encoder"] = mean_patch(patches)
        for name, value in features.items():
            image.tensors |= flatten_features(f"feature/{name}", value)
        return image

    def forward(self, rows: Sequence[Row], hooks: Sequence[Hooks] = ()) -> list[Tensor]:
        states, _ = self.first_pass(rows, hooks, cached=False)
        return [own[-len(row.image.ids + row.text) :] for own, row in zip(states, rows, strict=True)]

    @torch.no_grad()
    def answer_states(self, rows: Sequence[Row], hooks: Sequence[Hooks] = ()) -> list[Tensor]:
        cache, rests = self._shared_pass(rows, hooks)
        states = self.feed(cache, rests, hooks)
        return [row.predicting(own[: len(rest)]) for row, own, rest in zip(rows, states, rests, strict=True)]

    def write_replies(self, admit: Callable[[], Sequence[Draft]], decoding: Decoding) -> Iterator[Draft]:
        hooks, drafts, cache = decoding.hooks(), list[Draft](), None
        while True:
            while admitted := admit():
                cache = self._begin(admitted, cache if drafts else None, hooks)
                drafts += admitted
            if cache is None or not drafts:
                return
            last = self.feed(cache, [[token] for draft in drafts for token in draft.pending()], hooks, predicts=True)
            decoding.extend(drafts, scored_states(last, hooks, len(drafts)), self.chat)
            if ended := [draft for draft in drafts if draft.ended]:
                yield from ended
                order = _remaining(drafts)
                cache.keep([at * decoding.width + view for at in order for view in range(decoding.width)])
                drafts = [drafts[at] for at in order]

    def _begin(self, drafts: Sequence[Draft], running: KVCache | None, hooks: Sequence[Hooks]) -> KVCache:
        """Add the drafts' views to the running rows, up to each prompt's last token, which the next step feeds."""
        rows = [row for draft in drafts for row in draft.views]
        for each in hooks:
            each.prepare(rows)
        order = list(range(len(running.rows))) if running else []
        places: dict[int, int] = {}
        for has_image in (True, False):  # apart, or the rows without an image would be padded to its length
            if members := [at for at, row in enumerate(rows) if bool(row.image.ids) == has_image]:
                # Unequal questions after a shared start leave masked gaps, which a sliding window would count.
                cache, rests = self._shared_pass([rows[at] for at in members], hooks, not self._has_sliding_window)
                if any(len(rest) > 1 for rest in rests):
                    self.feed(cache, [rest[:-1] for rest in rests], hooks)
                places |= {at: place for place, at in enumerate(members, len(order) + len(places))}
                if running:
                    running.join(cache)
                running = running or cache
        assert running
        running.keep([*order, *(places[at] for at in range(len(rows)))])
        return running

    @torch.no_grad()
    def _shared_pass(
        self, rows: Sequence[Row], hooks: Sequence[Hooks], share: bool = True
    ) -> tuple[KVCache, list[list[int]]]:
        """Run once what rows about one image have in common. Also returns the rest of each row: a token at least."""
        groups: dict[object, list[Row]] = {}
        parents, limits = [], {}
        for at, row in enumerate(rows):
            allowed = min(
                [len(row.image.ids) + len(row.prompt), *(h.shared_tokens(row) for h in (*self.hooks, *hooks))]
            )
            limits[row] = allowed - len(row.image.ids)
            shares = share and limits[row] >= (0 if row.image.ids else 1)
            key = (row.image, *row.prompt[len(row.prompt) - row.reply_prefix :]) if shares else at
            groups.setdefault(key, []).append(row)
            parents.append(key)
        starts = []
        for first, *others in groups.values():
            shared = shared_length([row.prompt[:-1][: limits[row] if others else None] for row in (first, *others)])
            starts.append(replace(first, prompt=first.prompt[:shared], answer=()))
        _, cache = self.first_pass(starts, hooks, lines=list(groups.values()))
        numbers = {key: number for number, key in enumerate(groups)}
        rests = [row.text[len(starts[numbers[key]].prompt) :] for row, key in zip(rows, parents, strict=True)]
        cache.branch(rows, [numbers[key] for key in parents], max(map(len, rests)))
        return cache, rests

    def first_pass(
        self,
        rows: Sequence[Row],
        hooks: Sequence[Hooks] = (),
        cached: bool = True,
        lines: Sequence[Sequence[Row]] | None = None,
    ) -> tuple[Tensor, KVCache]:
        """The final states of whole rows, padded on the left, and their cache. Each may stand for a line of rows."""
        inputs, positions = self._token_inputs(rows)
        if images := [row.image for row in rows if row.image.ids]:
            inputs["mm_encoder_outputs"] = {"image": batch_features(images, self.device)}
        rotary = []
        for row in rows:
            text = (row.image.next_position + torch.arange(len(row.text))).expand(
                3 if self._has_3d_positions else 1, -1
            )
            rotary.append((torch.cat([row.image.tensors["positions"], text], 1) if row.image.ids else text).T)
        cache, layout = KVCache(rows, positions), PassLayout(lines or [[row] for row in rows], positions, positions)
        inputs |= {"cache": cache.for_transformers} if cached else {}
        return self._language_pass(layout, hooks, self._padded(rotary).permute(2, 0, 1), inputs), cache

    @torch.no_grad()
    def feed(
        self, cache: KVCache, tokens: Sequence[Sequence[int]], hooks: Sequence[Hooks] = (), predicts: bool = False
    ) -> Tensor:
        """Append tokens to each row of the cache. Returns their final states, padded on the right."""
        positions, width = cache.reserve([len(each) for each in tokens]), max(map(len, tokens))
        ids = positions.new_tensor([[*each, *[self.chat.end_token] * (width - len(each))] for each in tokens])
        offsets = positions.new_tensor([[row.image.next_position - len(row.image.ids)] for row in cache.rows])
        layout = PassLayout([[row] for row in cache.rows], positions, cache.positions, predicts)
        inputs = {"input_ids": ids, "attention_mask": cache.positions >= 0, "cache": cache.for_transformers}
        return self._language_pass(layout, hooks, (positions + offsets).clamp(min=0)[None], inputs, cache)

    def _language_pass(
        self,
        layout: PassLayout,
        hooks: Sequence[Hooks],
        rotary: Tensor,
        inputs: dict[str, Any],
        cache: KVCache | None = None,
    ) -> Tensor:
        self._agree(_TEXT)
        self.on_pass("decoding" if layout.predicts else "prefill", layout.queries.numel())
        taps = [tap for each in (*self.hooks, *hooks) for tap in each.taps(layout)]
        # A replay runs no Python, and has one mask for all layers.
        plain = not (taps or self.mixed or self.ranks.sharded or self._has_sliding_window)
        with own_numerics(self.device), self._autocast(), tapped(taps):
            if cache and layout.predicts and plain:
                return self.graphs.run(self._run_body, cache, rotary, inputs)
            return self._run_body(rotary, inputs)

    def _run_body(self, rotary: Tensor, inputs: dict[str, Any]) -> Tensor:
        """The rotary positions (axes, rows, tokens) are always given, or Qwen would infer them from its last call."""
        position_ids = rotary.expand(3, -1, -1) if self._has_3d_positions else rotary[0]
        return self.model.base_model(**inputs, position_ids=position_ids, use_cache="cache" in inputs).last_hidden_state

    def _vision_pass(self, inputs: dict[str, Tensor]) -> Any:
        body = self.model.base_model
        with own_numerics(self.device):
            return body.get_image_features(**self.place(image_arguments(body, inputs)), return_dict=True)

    def finish(self) -> None:
        """Join the other ranks' collectives with dummy inputs until every rank is done."""
        self._agree(_DONE)

    @torch.no_grad()
    def _agree(self, wish: int) -> None:
        while self.ranks.sharded and (agreed := max(self.ranks.gather(wish))) != wish:
            if agreed == _VISION:
                self._vision_pass(self.chat.inputs(Image.new("RGB", (64, 64), "white")))
            else:
                token = torch.tensor([[self.chat.end_token]], device=self.device)
                with own_numerics(self.device), self._autocast():
                    self._run_body(token.new_zeros(1, 1, 1), {"input_ids": token})


def _remaining(drafts: Sequence[Draft]) -> list[int]:
    """The indices of the drafts that have not ended, with the last ones moved into the holes."""
    size = sum(not draft.ended for draft in drafts)
    fillers = (at for at in range(size, len(drafts)) if not drafts[at].ended)
    return [next(fillers) if drafts[at].ended else at for at in range(size)]
