"""The plain control for any method that lowers hallucination: say less."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from lit_hallu.backbone import Head
from lit_hallu.decoding.base import Decoder
from lit_hallu.messages import Prompt, Reply


@dataclass(eq=False, kw_only=True)
class CutShort(Decoder):
    """Keeps the start of each greedy reply. Where greedy's replies are cached, it costs nothing.

    Args:
        share: the share of the reply's tokens to keep.
    """

    title = "Greedy cut short"
    main_option = ("share", (0.9, 0.75, 0.5))

    share: Annotated[float, Field(gt=0, le=1)] = 0.75

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, head: Head | None = None, label: str = "Generating"
    ) -> list[Reply]:
        replies = self.backbone.generate(prompts, max_new_tokens, head, label)
        return [
            self.backbone.reply(reply.tokens[: math.ceil(self.share * len(reply.tokens))], reply.margin)
            for reply in replies
        ]
