"""Which objects a captioned image holds: by its annotations, or by the verifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lit_hallu.checking.extraction import Listed
from lit_hallu.checking.verifiers import Verifier
from lit_hallu.data.photos import Photo
from lit_hallu.decoding.candidates import check
from lit_hallu.messages import Exchange, Prompt, Reply
from lit_hallu.objects.lexicon import Lexicon


@dataclass(frozen=True)
class LabelledCaption:
    """A caption, and its photo's classes. A class is in neither set if the verifier was not asked or is not sure."""

    prompt: Prompt
    reply: Reply
    present: frozenset[str]
    absent: frozenset[str]

    @property
    def exchange(self) -> Exchange:
        return Exchange(self.prompt, self.reply.tokens)

    def record(self, named: set[str]) -> dict[str, Any]:
        file = self.prompt.picture and str(self.prompt.picture.path)
        verdicts = {"present": sorted(named & self.present), "absent": sorted(named & self.absent)}
        return {"image_file": file, "prompt": self.prompt.text, "caption": self.reply.text, **verdicts}


def by_annotations(photo: Photo, prompt: Prompt, reply: Reply, lexicon: Lexicon) -> LabelledCaption:
    truth = frozenset(photo.truth(lexicon))
    return LabelledCaption(prompt, reply, truth, frozenset(lexicon.classes) - truth - photo.unknown(lexicon))


def by_verifier(
    prompts: Sequence[Prompt], replies: Sequence[Reply], lexicon: Lexicon, verifier: Verifier, absent_below: float
) -> list[LabelledCaption]:
    """Present above the verifier's threshold, absent at or below `absent_below`, and unknown between."""
    low, labelled = min(absent_below, verifier.cutoff), []
    for prompt, checked in zip(prompts, check(prompts, replies, Listed(lexicon), verifier), strict=True):
        confidence: dict[str, float] = {}  # a class is there if any of its words is
        for mention in checked.mentions:
            confidence[mention.name] = max(checked.confidence[mention.word], confidence.get(mention.name, 0))
        present = frozenset(name for name, value in confidence.items() if value > verifier.cutoff)
        absent = frozenset(name for name, value in confidence.items() if value <= low)
        labelled.append(LabelledCaption(prompt, checked.reply, present, absent))
    return labelled
