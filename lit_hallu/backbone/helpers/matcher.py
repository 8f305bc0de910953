"""How well texts fit an image: by a contrastive model such as CLIP or SigLIP, or by BLIP's matching head."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional as F

from lit_hallu.backbone.helpers.base import Helper
from lit_hallu.data.pictures import Picture
from lit_hallu.errors import UserError


class Matcher(Helper):
    """Called with a picture and texts, it returns their cosines, or BLIP's probabilities of a match."""

    role = "image-text model"

    def model_class(self, config: Any) -> Any:
        from transformers import MODEL_MAPPING, AutoModel, BlipForImageTextRetrieval

        self._blip = "BlipForImageTextRetrieval" in (config.architectures or ())
        if not (self._blip or hasattr(MODEL_MAPPING.get(type(config), None), "get_text_features")):
            raise UserError(f"{self.name} is not a contrastive image-text model.")
        return BlipForImageTextRetrieval if self._blip else AutoModel

    @torch.no_grad()
    def __call__(self, picture: Picture, texts: Sequence[str]) -> list[float]:
        """Contrastive texts are padded in full, as SigLIP was trained."""
        model = self.model
        if self._blip:
            pixels, tokens = self.pixels(picture)["pixel_values"], self.tokens(texts, "longest")
            output = model(
                tokens["input_ids"], pixels.expand(len(texts), -1, -1, -1), attention_mask=tokens["attention_mask"]
            )
            return output.itm_score.float().softmax(1)[:, 1].tolist()
        words = self.text_features(
            texts, lambda new: model.get_text_features(**self.tokens(new, "max_length")).pooler_output
        )
        image = self.image_features(picture, lambda pixels: model.get_image_features(**pixels).pooler_output)
        return F.cosine_similarity(image.float(), words.float()).tolist()
