"""A checker that asks a model behind an OpenAI-compatible server."""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from lit_hallu.checking.fits import Fit, ModelId
from lit_hallu.checking.regressions import AllKinds
from lit_hallu.checking.signals import INSTRUCTION, Query
from lit_hallu.components import Count
from lit_hallu.errors import OptionError, UserError
from lit_hallu.files import digest
from lit_hallu.messages import Prompt, Reply
from lit_hallu.objects.answers import parse_yes_no
from lit_hallu.servers import Endpoint, ServedModel

_TOP_LOGPROBS = 20  # the most that OpenAI and vLLM give by default
_ANSWER_TOKENS = 16
_PLAIN_MARGIN = 3.0  # of a bare Yes: a confidence of 0.95


def margin_of_reply(reply: Reply) -> float | None:
    """The log-odds of Yes against No, or a fixed size without log-probabilities. None if it says neither.

    >>> margin_of_reply(Reply("Yes", False, details={"first_tokens": {"Yes": -0.5, " no": -2.0, "The": -3.0}}))
    1.5
    """
    if (answer := parse_yes_no(reply.text, about_presence=False)) is None:
        return None
    tokens: dict[str, float] = reply.details.get("first_tokens", {})
    if not tokens or max(tokens, key=tokens.__getitem__).strip().lower() not in ("yes", "no"):
        return _PLAIN_MARGIN if answer else -_PLAIN_MARGIN

    def log_probability(word: str) -> float:
        """An answer that is not among the likeliest tokens is at most as likely as the last of them."""
        spellings = [value for token, value in tokens.items() if token.strip().lower() == word]
        return float(torch.tensor(spellings or [min(*tokens.values(), -_PLAIN_MARGIN)]).logsumexp(0))

    return log_probability("yes") - log_probability("no")


@dataclass(eq=False, kw_only=True)
class Served(AllKinds):
    """Puts each claim to a served model as a yes/no question, in a request with the photo. No local weights run.

    Args:
        served_model: the model's name on the server.
        url: the server, such as `http://localhost:8000/v1`. Without it, $OPENAI_BASE_URL or OpenAI.
        concurrency: how many requests run at once.
        threshold: a claim at or below this confidence is doubted.
        fit: a `fits.json` that `calibrate` wrote for this server.
    """

    served_model: str = ""
    url: str | None = None
    concurrency: Count = 8

    def __post_init__(self) -> None:
        if not self.served_model:
            raise OptionError("served_model", self.served_model, "it must be the model's name on the server")

    def models(self, full: bool = False) -> dict[str, ModelId]:
        server = Endpoint(self.served_model, self.url).describe()
        return {"model": ModelId(name=self.served_model, weights=digest(server))}

    def unfitted(self) -> Fit:
        """The threshold lies below one half, so that a reply that says neither yes nor no raises no doubt."""
        return Fit(verifier=self.name, fitted_on="the served model's Yes or No", threshold=0.49, weights={"margin": 1})

    def signals(self, queries: Sequence[Query], names: Collection[str] | None = None) -> dict[str, Tensor]:
        prompts = [Prompt(query.prompt.picture, query.question + INSTRUCTION) for query in queries]

        def ask() -> list[float]:
            with tempfile.TemporaryDirectory() as folder:
                model = ServedModel(
                    self.served_model, self.url, Path(folder), self.concurrency, top_logprobs=_TOP_LOGPROBS
                )
                replies = model.generate(prompts, _ANSWER_TOKENS, label="Verifying")
            margins = list(map(margin_of_reply, replies))
            if 2 * margins.count(None) > len(margins) > 1:
                example = replies[margins.index(None)].text
                raise UserError(f"{self.served_model} answers most questions with neither yes nor no: {example!r}.")
            return [margin or 0.0 for margin in margins]

        return {"margin": torch.tensor(self.backbone.ranks.first(ask))}
