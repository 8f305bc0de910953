"""The fallback for a model that the fast path does not fit: transformers' own `generate` and forward pass.

Nothing is shared among prompts, so the vision tower runs once for each.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from lit_hallu.backbone.engine.batch import Row
from lit_hallu.backbone.engine.generation import Draft, Hooks, Scorer, Written, extend
from lit_hallu.backbone.engine.images import Encoded
from lit_hallu.backbone.engine.modes import own_numerics
from lit_hallu.backbone.engine.network import Network, Watch
from lit_hallu.backbone.loading.chat import Chat
from lit_hallu.errors import UserError
from lit_hallu.ranks import Ranks

_TEXT_INPUTS = ("input_ids", "attention_mask")


class PlainNetwork(Network):
    """Its `Encoded` holds what the processor made of the image, which is too large to be worth caching."""

    fast = False

    def __init__(self, model: Any, chat: Chat, ranks: Ranks) -> None:
        from transformers import GenerationConfig

        if ranks.sharded:
            raise UserError("A model that runs on transformers' own generate cannot be sharded. Use strategy=ddp.")
        super().__init__(model, chat, ranks)
        # The model's own settings may ask for sampling or beams.
        model.generation_config = GenerationConfig(eos_token_id=chat.end_token, pad_token_id=chat.end_token)

    def parts(self, *names: str) -> list[Any]:
        final_norm = "embedding_norm" if hasattr(self.language, "embedding_norm") else "norm"  # LFM2's name for it
        return super().parts(*(final_norm if name == "norm" else name for name in names))

    def encode(self, image: Image.Image | dict[str, Tensor], noise: tuple[int, int] | None = None) -> Encoded:
        inputs = self._noised_inputs(image, noise)
        ids = inputs["input_ids"]
        length, cut = self.chat.split(ids[0].tolist())
        others = {name: value for name, value in inputs.items() if name not in _TEXT_INPUTS}
        tensors = {f"token/{name}": value[0, :length] for name, value in others.items() if value.shape == ids.shape}
        tensors |= {f"image/{name}": value for name, value in others.items() if value.shape != ids.shape}
        return Encoded(ids[0, :length].tolist(), cut, tensors)

    def _inputs(self, rows: Sequence[Row]) -> dict[str, Tensor]:
        """What the processor would give for the rows together, padded on the left."""

        def padded(values: list[Tensor], value: int = 0) -> Tensor:
            return pad_sequence(values, batch_first=True, padding_value=value, padding_side="left")

        ids = [torch.tensor(row.image.ids + row.prompt) for row in rows]
        inputs = {"input_ids": padded(ids, self.chat.end_token), "attention_mask": padded([*map(torch.ones_like, ids)])}
        if images := [row.image for row in rows if row.image.ids]:
            for name in images[0].part("image/"):
                inputs[name] = torch.cat([image.part("image/")[name] for image in images])
            for name, example in images[0].part("token/").items():
                marks = [row.image.part("token/").get(name, example[:0]) for row in rows]
                inputs[name] = padded(
                    [F.pad(mark, (0, len(row.prompt))) for mark, row in zip(marks, rows, strict=True)]
                )
        self.report("prefill", inputs["input_ids"].numel())
        return self.place(inputs)

    @contextmanager
    def _final_states(self) -> Iterator[list[Tensor]]:
        """Collects what reaches the head in each pass. The model's own head gets the last token only."""
        states: list[Tensor] = []

        def take(_: Any, arguments: tuple[Tensor, ...]) -> tuple[Tensor]:
            states.append(arguments[0])
            return (arguments[0][:, -1:],)

        mixed = torch.autocast(self.device.type, self.dtype) if self.mixed else nullcontext()
        with self.running(), mixed, self.model.lm_head.register_forward_pre_hook(take):
            yield states

    def whole_pass(self, row: Row, watch: Watch | None = None) -> tuple[Tensor, Tensor | None]:
        """The final states (tokens, hidden) of the row's image and prompt, with gradients for weights that ask.

        Also the mean of the vision encoder's output, if the model gives that out.
        """
        inputs = self._inputs([row])
        ids, real = inputs["input_ids"], inputs["attention_mask"].bool()
        with self._final_states() as states, watch(ids, real) if watch else nullcontext():
            output = self.model(**inputs, use_cache=False)
        patches = getattr(output.get("image_outputs"), "last_hidden_state", None)
        if patches is None:
            return states[0][0], None
        if (mask := inputs.get("pixel_attention_mask")) is not None and mask.shape == patches.shape[:-1]:
            patches = patches[mask.bool()]
        return states[0][0], patches.flatten(0, -2).float().mean(0)

    @torch.no_grad()
    def generate(self, drafts: Sequence[Draft], step: Callable[[Tensor], list[int]], limit: int, hooks: Hooks) -> None:
        """`step` turns states (rows, depths, hidden) into each row's next token. The end token ends a row."""
        from transformers import LogitsProcessorList

        rows = [row for draft in drafts for row in draft.views]
        hooks.prepare(drafts)
        with ExitStack() as watching, self._final_states() as states:

            def watch(_: Any, __: Any, options: dict[str, Any]) -> None:
                if around := hooks.watch(
                    drafts
                ):  # with padding on the left, each row's last token is in the last place
                    ids = options["input_ids"]
                    watching.enter_context(around(ids, torch.ones_like(ids, dtype=torch.bool)))

            def force(_: Tensor, logits: Tensor) -> Tensor:
                watching.close()
                self.report("decoding", len(rows))
                last = states.pop()[:, -1:]
                with own_numerics(self.device):
                    tokens = step(last if hooks.states is None else torch.cat([last, hooks.states], 1))
                chosen = torch.tensor(tokens, device=logits.device)[:, None]
                return torch.full_like(logits, -torch.inf).scatter(1, chosen, 0.0)

            with self.model.register_forward_pre_hook(watch, with_kwargs=True):
                processors = LogitsProcessorList([force])
                self.model.generate(**self._inputs(rows), max_new_tokens=limit, logits_processor=processors)


@torch.no_grad()
def answer_states(network: Network, rows: Sequence[Row]) -> list[Tensor]:
    """For each row (answer tokens, hidden): the state from which each token of its answer is predicted."""
    assert isinstance(network, PlainNetwork)
    fed = [Row(row.image, [*row.prompt, *row.answer[:-1]]) for row in rows]
    return [network.whole_pass(whole)[0][-len(row.answer) :].clone() for whole, row in zip(fed, rows, strict=True)]


def _shape(row: Row) -> tuple[Any, ...]:
    images = [value.shape[1:] for value in row.image.part("image/").values()]
    return len(row.image.ids) + len(row.prompt), *images


def decode(
    network: Network,
    drafts: Sequence[Draft],
    score: Scorer,
    max_new_tokens: int,
    hooks: Hooks,
    stop: Collection[int] = (),
) -> list[Written]:
    """Writes the drafts to their ends. Only those whose prompts have one length run together, to need no padding."""
    assert isinstance(network, PlainNetwork)
    ends = {*network.chat.stop_tokens, *stop}

    def has_ended(draft: Draft) -> bool:
        length = draft.views[0].reply_prefix + len(draft.tokens)
        return bool(draft.tokens) and (draft.tokens[-1] in ends or length >= max_new_tokens)

    def write(group: list[Draft]) -> None:
        def step(states: Tensor) -> list[int]:
            if active := [at for at, draft in enumerate(group) if not has_ended(draft)]:
                states = states.reshape(len(group), -1, states.shape[2])[active]
                extend(network, [group[at] for at in active], states, score)
            tokens = [network.chat.end_token if has_ended(draft) else draft.tokens[-1] for draft in group]
            return [token for token in tokens for _ in group[0].views]

        network.generate(group, step, max_new_tokens, hooks)

    groups: dict[tuple[Any, ...], list[Draft]] = {}
    for draft in drafts:
        groups.setdefault(tuple(map(_shape, draft.views)), []).append(draft)
    for group in groups.values():
        write(group)
    return [Written(draft.tokens, draft.margin, torch.stack(draft.states)) for draft in drafts]
