"""What Self-Validation's two decoders share: sampled captions, with a confidence for each of their objects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from lit_hallu.backbone import Head
from lit_hallu.checking.checker import Checker
from lit_hallu.checking.extraction import Extractor
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.components import Count, make
from lit_hallu.decoding.base import Sample
from lit_hallu.decoding.candidates import Checked, check
from lit_hallu.messages import Prompt, Reply

if TYPE_CHECKING:
    GivenVerifier = Verifier  # what the field holds once the constructor has run
else:
    GivenVerifier = Verifier | type[Verifier] | str


@dataclass(eq=False, kw_only=True)
class SelfValidation(Sample):
    """Samples several captions, and rates their objects. It takes the arguments of `Sample` too.

    Args:
        n: how many captions to sample for each prompt.
        verifier: rates each object. It is a `Verifier`, its class, a shipped name or an import path.
        extractor: finds the objects in a caption.
    """

    n: Count = 3
    verifier: GivenVerifier = field(default_factory=Checker)
    extractor: Extractor = field(default_factory=Extractor)

    def __post_init__(self) -> None:
        self.verifier = make("verifier", self.verifier, Verifier)

    def setup(self) -> None:
        self.verifier, self.extractor = self.verifier.bind(self.backbone), self.extractor.bind(self.backbone)

    def prepare(self, folder: Path, captions: Callable[[], list[str]]) -> None:
        self.extractor.prepare(folder, captions)

    def notes(self, metric_lexicon: str) -> list[str]:
        return [*self.extractor.notes(metric_lexicon), *self.verifier.notes()]

    @property
    def checks_details(self) -> bool:
        return False

    def checked(self, prompts: Sequence[Prompt], replies: Sequence[Reply]) -> list[Checked]:
        return check(prompts, replies, self.extractor, self.verifier, self.checks_details)

    def candidates(
        self, prompts: Sequence[Prompt], max_new_tokens: int, head: Head | None, label: str
    ) -> list[list[Checked]]:
        replies = self.backbone.generate(
            self.draws(prompts), max_new_tokens, head, label, keep_states=self.verifier.reads_captions
        )
        checked = self.checked([prompt for prompt in prompts for _ in range(self.n)], replies)
        return [checked[start : start + self.n] for start in range(0, len(checked), self.n)]
