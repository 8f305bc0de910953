"""Puts the guard's prompts to the untouched model once, and then to each trained one."""

from collections.abc import Sequence

from lit_hallu.backbone import Backbone, Head
from lit_hallu.benchmarks.captions.chair import ChairBenchmark
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.messages import Prompt, Reply
from lit_hallu.methods.guard import OTHER_PROMPTS, PROMPTS_OF_A_KIND, Guard


class GuardCheck:
    """Holds the untouched model's replies about the held-back photos of `benchmark`."""

    def __init__(self, guard: Guard, data: Dataset, benchmark: ChairBenchmark, untouched: Backbone) -> None:
        self.guard, self.data = guard, data
        self.pictures: Sequence[Picture] = benchmark.pictures
        self.untouched_captions = benchmark.ask(benchmark.items, untouched, None)
        self._untouched_others = self._other_replies(untouched, None)

    def _other_replies(self, model: Backbone, head: Head | None) -> dict[str, list[Reply]]:
        """By the kind of prompt, at the length that users get. The training prompt is one, if it had fewer tokens."""
        prompts = self.guard.other_prompts(self.pictures)
        limit = max(self.data.max_new_tokens, self.guard.max_new_tokens)
        if limit > self.data.max_new_tokens:
            prompts += [Prompt(picture, self.data.prompt) for picture in self.pictures[:PROMPTS_OF_A_KIND]]
        kinds = {text: kind for kind, texts in OTHER_PROMPTS.items() for text in texts}
        replies: dict[str, list[Reply]] = {}
        for prompt, reply in zip(prompts, model.generate(prompts, limit, head, "Other prompts"), strict=True):
            replies.setdefault(kinds.get(prompt.text, f"a limit of {limit} tokens"), []).append(reply)
        return replies

    def other_faults(self, model: Backbone, head: Head | None) -> list[str]:
        """The limits that a trained model breaks under prompts other than the one that it was trained on."""
        faults = []
        for kind, replies in self._other_replies(model, head).items():
            faults += self.guard.other_faults(self._untouched_others[kind], replies, self.data.train_lexicon, kind)
        return faults
