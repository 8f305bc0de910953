"""What a reader must know about a decoder's captions."""

from collections.abc import Sequence

from lit_hallu.messages import Reply


def remarks(replies: Sequence[Reply]) -> tuple[str, ...]:
    notes = []
    if fallbacks := sum(reply.details.get("fallback", False) for reply in replies):
        notes.append(
            f"For {fallbacks} of {len(replies)} images nothing passed the filter: "
            "they have their best candidate, marked `fallback`."
        )
    checked = [each for reply in replies for key in ("candidates", "rechecked") for each in reply.details.get(key, ())]
    if unparsed := sum(caption["unparsed"] for caption in checked):
        notes.append(
            f"The model's list of objects could not be parsed for {unparsed} of {len(checked)} captions: "
            "the word list stood in."
        )
    return tuple(notes)
