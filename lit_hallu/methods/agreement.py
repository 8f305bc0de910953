"""A check of general ability without labels: do a trained model's short answers still equal the untouched ones?"""

from collections.abc import Sequence

from lit_hallu.benchmarks.questions.yes_no import ONE_WORD
from lit_hallu.data.pictures import Picture
from lit_hallu.files import Record
from lit_hallu.messages import Prompt
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.metrics.vqa import normalised
from lit_hallu.objects.replies import without_thinking
from lit_hallu.reporting.numbers import FEWEST_TESTED, counted, interval, number

# By VQA's answer types. They suit any photo, and none asks whether an object is there, which methods train on.
QUESTIONS = {
    "yes/no": ("Was this photo taken outdoors?", "Is it daytime?", "Is anything in motion?", "Is the place crowded?"),
    "number": ("How many faces are visible?", "How many windows can be seen?", "How many main subjects are there?"),
    "other": (
        "Where was this photo taken?",
        "What is in the centre of the picture?",
        "What is happening here?",
        "What is the nearest object made of?",
        "What colour is the main subject?",
    ),
}


def short_questions(pictures: Sequence[Picture]) -> list[Prompt]:
    """For each picture one question of each type, in the words of the `vqa` benchmark."""
    return [
        Prompt(picture, f"{texts[at % len(texts)]}\n{ONE_WORD}")
        for at, picture in enumerate(pictures)
        for texts in QUESTIONS.values()
    ]


def agreement_note(rows: Sequence[Record]) -> str:
    """A report's sentence on how often the answers agree, as VQA compares them, with an interval over the photos.

    Args:
        rows: For each question its `image_file`, and the replies `before` and `after` training.

    >>> agreement_note([{"image_file": "a.jpg", "before": "Two.", "after": reply} for reply in ("2", "3")])[:54]
    'General questions: 50.0% of 2 short answers on 1 photo'
    """
    images = [row["image_file"] for row in rows]
    pairs = ({normalised(without_thinking(row[side])) for side in ("before", "after")} for row in rows)
    share = Measurement.of_means(images, [{"same": 100 * (len(pair) == 1)} for pair in pairs]).estimates()["same"]
    shown = interval if share["n"] >= FEWEST_TESTED and share["low"] != share["high"] else number
    value, _, bounds = shown("same", share).partition(" ")
    return (
        f"General questions: {f'{value}% {bounds}'.strip()} of {len(rows)} short answers on {counted(share['n'])} "
        "equal the untouched model's. This is agreement, and not accuracy, which the benchmark vqa measures."
    )
