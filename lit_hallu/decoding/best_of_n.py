"""Best-of-N: the candidate whose objects have the highest mean confidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lit_hallu.backbone import Head
from lit_hallu.components import Count
from lit_hallu.decoding.candidates import best
from lit_hallu.decoding.self_validation import SelfValidation
from lit_hallu.messages import Prompt, Reply


@dataclass(eq=False, kw_only=True)
class BestOfN(SelfValidation):
    """Returns the best candidate, with all of them in `details`. It takes the arguments of `SelfValidation` too.

    Args:
        n: how many candidates to sample for each prompt.

    >>> BestOfN(n=5, verifier="question").verifier.name
    'question'
    """

    title = "Best-of-N"
    main_option = ("n", (3, 5, 10))

    n: Count = 10

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, head: Head | None = None, label: str = "Generating"
    ) -> list[Reply]:
        replies = []
        for candidates in self.candidates(prompts, max_new_tokens, head, label):
            at = best(candidates)
            details = {"candidates": [candidate.record() for candidate in candidates], "chosen": at}
            replies.append(replace(candidates[at].reply, details=details))
        return replies
