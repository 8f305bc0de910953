"""CGD, CLIP-guided decoding (Deng et al., 2024): a beam search over sentences, ranked by their fit to the image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from lit_hallu.backbone import Head
from lit_hallu.backbone.helpers import Matcher
from lit_hallu.checking.signals import log_probability
from lit_hallu.components import Amount, Count, Whole
from lit_hallu.decoding.base import Decoder
from lit_hallu.messages import Draw, Exchange, Prompt, Reply


@dataclass(frozen=True)
class Prefix:
    tokens: tuple[int, ...] = ()
    log_probability: float = 0.0
    similarities: tuple[float, ...] = ()  # of each sentence
    finished: bool = False

    def score(self, similarity_weight: float, likelihood_weight: float) -> float:
        """The weighted sum of the sentences' mean cosine and the tokens' mean log-probability."""
        similarity = fmean(self.similarities or [0])
        return similarity_weight * similarity + likelihood_weight * self.log_probability / len(self.tokens)


@dataclass(eq=False, kw_only=True)
class Cgd(Decoder):
    """CLIP-guided decoding: each beam samples several next sentences, and those that best match the image go on.

    Args:
        match_model: The hub id or folder of a CLIP or SigLIP model.
        beams: How many replies are kept after each sentence.
        candidates: Sentences that each beam samples.
        top_k: How many of the best tokens a sample is drawn from.
        temperature: 0 takes the best token, and more samples one.
        similarity_weight: The weight of the sentences' mean cosine with the image.
        likelihood_weight: The weight of the tokens' mean log-probability.
        seed: The seed of the samples.
    """

    title = "CGD"
    main_option = ("temperature", (0.2, 0.5, 1.0))

    match_model: str = "google/siglip-so400m-patch14-384"
    beams: Count = 3
    candidates: Count = 3
    top_k: Count = 5
    temperature: Amount = 0.2
    similarity_weight: Amount = 1.0
    likelihood_weight: Amount = 0.01
    seed: Whole = 0

    def setup(self) -> None:
        self.n = self.beams * self.candidates
        self.matcher = self.helper(Matcher, self.match_model)
        vocabulary = enumerate(self.backbone.chat.vocabulary)
        self.ends = {token for token, text in vocabulary if text.rstrip().endswith((".", "?", "!"))}

    def _draws(self) -> Sequence[Draw | None]:
        draws = [Draw(float(self.temperature), self.top_k, self.seed, index) for index in range(self.candidates)]
        return draws if self.temperature else [None]

    def _grow(
        self, prompt: Prompt, sentences: list[tuple[Prefix, tuple[int, ...]]], head: Head, limit: int
    ) -> list[Prefix]:
        """Each prefix with its next sentence."""
        backbone = self.backbone
        keys = [
            backbone.states_key(Exchange(replace(prompt, reply_prefix=prefix.tokens), more))
            for prefix, more in sentences
        ]
        texts = [backbone.chat.text(more) for _, more in sentences]
        cosines = backbone.ranks.first(
            lambda: self.matcher(prompt.picture, texts) if prompt.picture else [0.0] * len(texts)
        )
        grown = []
        for (prefix, more), key, text, cosine in zip(sentences, keys, texts, cosines, strict=True):
            stored, tokens = backbone.store[key], prefix.tokens + more
            total = prefix.log_probability + float(log_probability(head(stored["states"]), stored["tokens"]))
            finished = more[-1] in backbone.chat.stop_tokens or len(tokens) >= limit
            grown.append(Prefix(tokens, total, prefix.similarities + ((cosine,) if text else ()), finished))
        return grown

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, head: Head | None = None, label: str = "Generating"
    ) -> list[Reply]:
        """All images advance by a sentence at a time, so that their samples share batches."""
        backbone, weights = self.backbone, (self.similarity_weight, self.likelihood_weight)
        placed = (head or backbone.head).to(backbone.ranks.device)
        beams = [[Prefix()] for _ in prompts]
        while open_ := [
            (at, each, draw)
            for at, prefixes in enumerate(beams)
            for each in prefixes
            if not each.finished
            for draw in self._draws()
        ]:
            asked = [replace(prompts[at], reply_prefix=prefix.tokens, draw=draw) for at, prefix, draw in open_]
            replies = backbone.generate(asked, max_new_tokens, head, label, stop=self.ends)
            backbone.cache_states(
                [Exchange(prompt, reply.tokens) for prompt, reply in zip(asked, replies, strict=True)]
            )
            distinct: dict[int, dict[tuple[Prefix, tuple[int, ...]], None]] = {}
            for (at, prefix, _), reply in zip(open_, replies, strict=True):
                distinct.setdefault(at, {})[prefix, reply.tokens] = None
            for at, sentences in distinct.items():
                pool = [
                    *(each for each in beams[at] if each.finished),
                    *self._grow(prompts[at], list(sentences), placed, max_new_tokens),
                ]
                beams[at] = sorted(pool, key=lambda prefix: -prefix.score(*weights))[: self.beams]
        return [backbone.reply(prefixes[0].tokens) for prefixes in beams]
