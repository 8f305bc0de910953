"""What else changed: the new model against the untouched one, on prompts that no method trains on."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from torch.nn import functional as F

from lit_hallu.backbone import Backbone, Head
from lit_hallu.benchmarks.base import grouped
from lit_hallu.data.pictures import Picture
from lit_hallu.files import write_records
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.methods.agreement import agreement_note, short_questions

PROMPTS = {
    "wordings": ("Tell me at length what this picture shows.", "Write a paragraph about this photo."),
    "counting": ("How many people are in the image?", "Count the objects in the foreground."),
    "colours": ("What colour is the largest object?", "Which colours stand out in this picture?"),
}
_SHORT = "short answers"


def measure_drift(
    untouched: Backbone, changed: Backbone, head: Head | None, pictures: Sequence[Picture], limit: int, folder: Path
) -> tuple[dict[str, dict[str, float]], str]:
    """The measures for each kind of prompt, and a note on how often the short answers to general questions agree.

    Each picture gets one prompt of each kind. No labels are used, so a change is neither good nor bad.
    """
    asked = [
        (kind, Prompt(picture, texts[at % len(texts)]))
        for kind, texts in PROMPTS.items()
        for at, picture in enumerate(pictures)
    ]
    asked += [(_SHORT, prompt) for prompt in short_questions(pictures)]
    prompts = [prompt for _, prompt in asked]
    before = untouched.generate(prompts, limit, label="Drift")
    exchanges = [Exchange(prompt, reply.tokens) for prompt, reply in zip(prompts, before, strict=True)]
    sides = [(untouched, untouched.head, untouched.cache_states(exchanges))]
    after = changed.generate(prompts, limit, head, "Drift")
    sides.append((changed, head or changed.head, changed.cache_states(exchanges)))

    def compare() -> tuple[dict[str, dict[str, float]], str]:
        rows = []
        for at, (kind, prompt) in enumerate(asked):
            old, new = (side(model.store[keys[at]]["states"]).log_softmax(1) for model, side, keys in sides)
            rows.append(
                {
                    "kind": kind,
                    "image_file": str(prompt.picture and prompt.picture.path),
                    "prompt": prompt.text,
                    "before": before[at].text,
                    "after": after[at].text,
                    "tokens": len(old),
                    "kl": max(float(F.kl_div(new, old, reduction="sum", log_target=True)), 0.0),
                    "same_tokens": int((new.argmax(1) == old.argmax(1)).sum()),
                }
            )
        write_records(folder / "answers" / "drift.jsonl", rows)
        by_kind = grouped(rows, lambda row: str(row["kind"]))
        return {kind: _summary(own) for kind, own in by_kind.items()}, agreement_note(by_kind[_SHORT])

    return untouched.ranks.first(compare)


def _summary(rows: list[dict[str, Any]]) -> dict[str, float]:
    tokens = sum(row["tokens"] for row in rows)
    return {
        "kl": sum(row["kl"] for row in rows) / tokens,
        "same_token": 100 * sum(row["same_tokens"] for row in rows) / tokens,
        "same_reply": 100 * fmean(row["before"] == row["after"] for row in rows),
        **{f"words_{side}": fmean(len(row[side].split()) for row in rows) for side in ("before", "after")},
        "images": len({row["image_file"] for row in rows}),
    }
