"""A local model whose long replies are written by a server that runs the same weights."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import torch

from lit_hallu.backbone import Backbone, Head
from lit_hallu.errors import UserError
from lit_hallu.files import digest
from lit_hallu.messages import Exchange, Prompt, Reply
from lit_hallu.servers.agreement import possible_tokens, prompt_fault, shortfalls, weights_fault
from lit_hallu.servers.completions import (
    NO_THINKING,
    Completion,
    image_fields,
    image_flags,
    messages_of,
    plain_decoding,
)
from lit_hallu.servers.endpoint import Endpoint

_SHORT_REPLY = 4  # tokens; up to here, decoding costs no more than the local pass that a server's reply needs anyway
_TRIAL_PROMPTS, _TRIAL_TOKENS = 8, 64
_REQUESTS_PER_SLOT = 16  # in one chunk, so that the server idles little while the chunk's longest reply ends

log = logging.getLogger(__name__)


class AssistedBackbone(Backbone):
    """A `Backbone` whose untouched greedy and sampled replies come from a server. Their states are computed here.

    Greedy replies are checked against the local weights before they are stored, and no sample is taken before some
    have passed. Heads, edits, continued replies and searches run locally.

    Args:
        local: The untouched model. Both sides of a paired comparison should come from it, and not from the server.
        endpoint: A server that runs the same weights.
    """

    def __init__(self, local: Backbone, endpoint: Endpoint) -> None:
        super().__init__(local.loader, local.cache)
        self.local, self.endpoint = local, endpoint
        self._passed = ""  # identifies the local model against which the server last passed its trial

    @property
    def _trusted(self) -> bool:
        return self._passed == self.key(self.head.key)

    def with_cache(self, folder: Path) -> Backbone:
        return AssistedBackbone(self.local.with_cache(folder), self.endpoint)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"server": self.endpoint.describe()}

    def generate(
        self,
        prompts: Sequence[Prompt],
        max_new_tokens: int,
        head: Head | None = None,
        label: str = "Generating",
        stop: Collection[int] = (),
        keep_states: bool = False,
    ) -> list[Reply]:
        self.refresh()
        changed = head is not None and head.key != self.head.key
        if changed or stop or max_new_tokens <= _SHORT_REPLY or any(prompt.reply_prefix for prompt in prompts):
            return self.local.generate(prompts, max_new_tokens, head, label, stop, keep_states)
        keys = {prompt: self._reply_key(prompt, max_new_tokens) for prompt in prompts}
        stored = self.ranks.first(lambda: [key in self.store for key in keys.values()])
        missing = [prompt for prompt, is_stored in zip(keys, stored, strict=True) if not is_stored]
        if missing and not self._trusted:
            self._try_server(missing)
        size = _REQUESTS_PER_SLOT * self.endpoint.concurrency
        for start in range(0, len(missing), size):
            self._keep_replies(missing[start : start + size], max_new_tokens, label)
        replies = self.stored_replies([keys[prompt] for prompt in prompts])
        if keep_states:
            self.cache_states([Exchange(prompt, reply.tokens) for prompt, reply in zip(prompts, replies, strict=True)])
        return replies

    def _reply_key(self, prompt: Prompt, limit: int) -> str:
        draw = astuple(prompt.draw) if prompt.draw else None
        return self.key("served reply", self.endpoint.describe(), self.head.key, prompt.key, limit, draw)

    def _refusal(self, cause: str) -> UserError:
        flags = "".join(f" {name} needs {flag}." for name, flag in image_flags(self.settings.image_arguments).items())
        return UserError(
            f"{self.endpoint.name} at {self.endpoint.address} cannot stand in for {self.settings.name}: {cause}. "
            f"Serve the same weights, chat template and image settings, or leave out model.url.{flags}"
        )

    def _ask(self, prompt: Prompt, limit: int) -> Completion:
        fields, needed = plain_decoding(), [{"temperature"}]
        if draw := prompt.draw:
            seed = int(digest(prompt.key, draw.seed, draw.index)[:7], 16)
            fields = plain_decoding(draw.temperature, draw.top_k) | {"seed": seed}
            needed += [{"top_k", "generation_config"}] if draw.top_k else []
        fields |= {"max_tokens": limit, "return_token_ids": True, **NO_THINKING}
        fields |= image_fields(self.settings.image_arguments)
        if (completion := self.endpoint.ask(messages_of(prompt, self.chat.system), **fields)) is None:
            raise self.endpoint.failure(self.endpoint.last_fault)
        if refused := [max(names) for names in needed if not names & completion.sent.keys()]:
            raise self._refusal(f"it refuses {' and '.join(refused)}")
        return completion

    def _opening(self, prompt: Prompt) -> Exchange:
        return Exchange(prompt, (self.chat.end_token,))

    def _answers(
        self, prompts: Sequence[Prompt], completions: Sequence[Completion], limit: int
    ) -> list[tuple[int, ...]]:
        """Each completion's token ids, or () if they are unclear. The local model picks among several candidates."""
        options = [possible_tokens(completion, self.chat, limit) for completion in completions]
        unsettled = [at for at, each in enumerate(options) if len(each) > 1]
        keys = self.cache_states([self._opening(prompts[at]) for at in unsettled], keep_images=True)
        for at, key in zip(unsettled, keys, strict=True):
            logits = self.head.only([tokens[0] for tokens in options[at]])(self.store[key]["states"][0])
            options[at] = [options[at][int(logits.argmax())]]
        return [each[0] if each else () for each in options]

    def _checked_replies(self, prompts: Sequence[Prompt], limit: int, label: str) -> dict[Prompt, Reply]:
        """The server's replies, checked against the local model. Those whose token ids are unclear are left out."""
        completions = self.ranks.first(lambda: self.endpoint.map(lambda each: self._ask(each, limit), prompts, label))
        answers = self._answers(prompts, completions, limit)
        # The state before the first token gives a sample its margin; the others would only fill the disk.
        exchanges = [
            Exchange(prompt, answer) if answer and not prompt.draw else self._opening(prompt)
            for prompt, answer in zip(prompts, answers, strict=True)
        ]
        untouched, keys = self.head, self.cache_states(exchanges, keep_images=True)

        def check() -> dict[int, float]:
            head, yes_no = untouched.to(self.ranks.device), untouched.only(self.chat.yes_no)
            gaps, margins = [torch.zeros(0)], {}
            for at, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
                row = self.row(exchanges[at])
                if fault := prompt_fault(completion, len(row.image.ids), row.prompt):
                    raise self._refusal(f"the prompt for {prompt.picture.path if prompt.picture else 'a text'} {fault}")
                if answers[at]:
                    entry = self.store[keys[at]]
                    yes, no = yes_no(entry["states"][0])
                    margins[at] = float(yes - no)
                    gaps += [] if prompt.draw else [shortfalls(head(entry["states"]), entry["tokens"])]
            if fault := weights_fault(torch.cat(gaps)):
                raise self._refusal(fault)
            return margins

        return {prompts[at]: self.reply(answers[at], margin) for at, margin in self.ranks.first(check).items()}

    def _try_server(self, prompts: Sequence[Prompt]) -> None:
        """Checks a few greedy replies, so that a server with other weights is refused before any long work."""
        greedy = list(dict.fromkeys(replace(prompt, draw=None) for prompt in prompts))[:_TRIAL_PROMPTS]
        replies = self._checked_replies(greedy, _TRIAL_TOKENS, "Checking the server")
        if not replies and len(greedy) == _TRIAL_PROMPTS:
            raise self._refusal("the local tokenizer does not give back the tokens of any of its replies")
        self._passed = self.key(self.head.key) if replies else ""

    def _keep_replies(self, prompts: Sequence[Prompt], limit: int, label: str) -> None:
        replies = self._checked_replies(prompts, limit, label) if self._trusted else {}
        if unclear := [prompt for prompt in prompts if prompt not in replies]:
            log.info(
                "The server's tokens are unclear for %d of %d replies, which are generated here.",
                len(unclear),
                len(prompts),
            )
            replies |= zip(unclear, self.local.generate(unclear, limit, label=label), strict=True)

        def keep() -> None:
            for prompt, reply in replies.items():
                entry = {"tokens": torch.tensor(reply.tokens), "margin": torch.tensor(reply.margin)}
                self.store[self._reply_key(prompt, limit)] = entry

        self.ranks.first(keep)
