"""Open-vocabulary detectors: where an object is, and whether it is there at all."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lit_hallu.backbone.helpers.base import HELPER_HINT, Helper
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError

Corners = tuple[int, int, int, int]  # left, top, right, bottom


class Detector:
    """Any of transformers' zero-shot detectors, such as Grounding DINO or OWL-ViT."""

    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import pipeline

        try:
            self.pipeline = pipeline(
                "zero-shot-object-detection", name, device=device, dtype=torch.float32, trust_remote_code=False
            )
        except (OSError, ValueError, ImportError) as error:
            raise UserError(f"Cannot load the detector {name}: {error}\n{HELPER_HINT}") from None
        self._boxes: dict[tuple[Picture, str, float], Corners | None] = {}

    def __call__(self, picture: Picture, word: str, threshold: float) -> Corners | None:
        """The box with the highest score above the threshold. Grounding DINO wants lower case and a full stop."""
        key = (picture, word, threshold)
        if key not in self._boxes:
            detections = self.pipeline(picture.open(), [f"{word.lower()}."], threshold=threshold, top_k=1)
            box = detections[0]["box"] if detections else None
            self._boxes[key] = box and (box["xmin"], box["ymin"], box["xmax"], box["ymax"])
        return self._boxes[key]


class BoxScorer(Helper):
    """Called with a picture and texts, it returns the logit of each text's best box.

    It takes OWL-ViT and OWLv2, whose boxes do not depend on the text, so that one pass serves every word.
    """

    role = "detector"

    def model_class(self, config: Any) -> Any:
        from transformers import AutoModelForZeroShotObjectDetection

        if config.model_type not in ("owlvit", "owlv2"):
            raise UserError(f"The checker's detector must be an OWL-ViT or OWLv2, which {self.name} is not.")
        return AutoModelForZeroShotObjectDetection

    def __call__(self, picture: Picture, texts: Sequence[str]) -> list[float]:
        return self._logits(picture, texts)[0].amax(0).tolist()

    @torch.no_grad()
    def best_boxes(self, picture: Picture, texts: Sequence[str]) -> list[list[float]]:
        """Each text's best box: the x and y of its centre, its width and its height, as shares of the model's input."""
        logits, features = self._logits(picture, texts)
        side = math.isqrt(features.shape[1])
        return self.model.box_predictor(features, features.unflatten(1, (side, side)))[0, logits.argmax(0)].tolist()

    @torch.no_grad()
    def _logits(self, picture: Picture, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """(boxes, texts), and the boxes' features."""
        model = self.model
        towers = getattr(model, model.config.model_type)
        words = self.text_features(
            texts, lambda new: towers.get_text_features(**self.tokens(new, "longest")).pooler_output
        )
        boxes = self.image_features(
            picture, lambda pixels: model.image_embedder(pixels["pixel_values"])[0].flatten(1, 2)
        )  # (1, boxes, width)
        return model.class_predictor(boxes, words[None])[0][0].float(), boxes
