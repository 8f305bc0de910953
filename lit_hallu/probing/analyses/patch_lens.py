"""The logit lens over image patches (Jiang et al., 2025): where in the photo does the model read an object's name?"""

from collections.abc import Sequence

import torch
from torch import Tensor

from lit_hallu.backbone import Backbone, Head, image_lens
from lit_hallu.backbone.interventions import token_boxes
from lit_hallu.data.counterfactuals import Pair
from lit_hallu.messages import Exchange, Prompt
from lit_hallu.metrics.intervals import Measurement
from lit_hallu.metrics.ranking import auroc
from lit_hallu.objects.class_names import spoken
from lit_hallu.probing.analyses.base import Analysis, cached
from lit_hallu.probing.analyses.pairs import object_mask, on_object
from lit_hallu.reporting.figures import analyses as figures

_SHOWN = 4  # photos in the figure: the first ones, so that none is picked for its result
_SPARE_WORDS = ("giraffe", "toaster")  # the controls, if all pairs are about one class


def patch_lens(backbone: Backbone, pairs: Sequence[Pair], head: Head | None = None) -> Analysis:
    """For each image token of an original, the highest probability that any layer gives to the object's name.

    Its score is the AUROC with which that tells the object's tokens from the others. The control is the name of another
    pair's object, on the same photo and tokens.

    Args:
        backbone: The model, such as `vlm.backbone`.
        pairs: Photos with and without an object, which show where it is.
        head: A trained head, in place of the model's own.
    """
    names, head_key = [spoken(pair.target) for pair in pairs], (head or backbone.head).key
    placed = (head or backbone.head).to(backbone.ranks.device)
    words = {
        pair: (name, next(other for other in (*names[at:], *names, *_SPARE_WORDS) if other != name))
        for at, (pair, name) in enumerate(zip(pairs, names, strict=True))
    }

    def compute(pair: Pair) -> dict[str, Tensor]:
        tokens = [list(backbone.chat.within_sentence(word)) for word in words[pair]]
        layers = image_lens(backbone.engine, backbone.row(Exchange(Prompt(pair.original, pair.question), ())), placed)
        maps = torch.stack([torch.stack([layer[:, own].amax(1) for own in tokens]) for layer in layers]).amax(0)
        boxes = token_boxes(backbone.source, pair.original.open().size)
        return {"maps": maps.cpu(), "boxes": boxes.clone(), "object": on_object(backbone, pair)}

    def key(pair: Pair) -> object:
        return pair.original.key, pair.counterfactual.key, words[pair], head_key

    entries, table = cached(backbone, "Logit lens", pairs, key, compute), []
    for pair, entry in zip(pairs, entries, strict=True):
        own, control = (auroc(each, entry["object"]) for each in entry["maps"])
        row = {"image_id": pair.image_id, "word": words[pair][0], "control_word": words[pair][1]}
        table.append(row | ({"auroc": float(own), "control": float(control)} if own.isfinite() else {}))
    values = [{name: row.get(name) for name in ("auroc", "control")} for row in table]
    scores = Measurement.of_means([pair.image_id for pair in pairs], values).estimates()  # type: ignore[arg-type]
    shown = [
        figures.LensPhoto(pair.original.open(), object_mask(pair), words[pair], entry["boxes"], entry["maps"])
        for pair, entry in zip(pairs[:_SHOWN], entries, strict=False)
    ]
    return Analysis(
        "patch_lens", scores, [row | own for row, own in zip(table, values, strict=True)], figures.patch_lens(shown)
    )
