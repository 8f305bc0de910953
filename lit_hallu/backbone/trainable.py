"""The model with a language side that learns, in whole or through LoRA. The vision side stays frozen."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from lit_hallu.backbone.cache.store import tensor_digest
from lit_hallu.backbone.head import Head
from lit_hallu.backbone.loading.identity import HEAD
from lit_hallu.backbone.loading.source import public_name
from lit_hallu.backbone.model import Backbone, Snapshot
from lit_hallu.backbone.rows import Row
from lit_hallu.errors import writing
from lit_hallu.files import digest, write_bytes
from lit_hallu.messages import Exchange

_MOST_PADDING = 0.15  # of a pass's length. A shorter row would cost more to pad than a pass of its own does


def _by_length(rows: Sequence[Row]) -> list[list[Row]]:
    """Groups of rows that are nearly equally long."""
    lengths = {row: len(row.image.ids) + len(row.text) for row in rows}
    groups: list[list[Row]] = []
    for row in sorted(rows, key=lengths.__getitem__, reverse=True):
        if not groups or lengths[row] < (1 - _MOST_PADDING) * lengths[groups[-1][0]]:
            groups.append([])
        groups[-1].append(row)
    return groups


class Trainable:
    """A copy of a backbone's model whose language side gets gradients. A user's loaded model is not touched.

    Without a `rank`, every weight of the language model trains, and the head too; with one, a LoRA adapter on each
    linear layer, in that share of the last `layers`. Trained weights are in fp32, whatever the dtype of the passes::

        model = Trainable(backbone, rank=8, scale=2.0, seed=0)
        optimizer = torch.optim.AdamW(model.weights.values())
        (logits,) = model.logits([exchange])
    """

    def __init__(self, backbone: Backbone, rank: int | None, scale: float, seed: int, layers: float = 1.0) -> None:
        backbone.loader.require_merged()
        self.backbone, self.scale, self.lora = backbone, scale, rank is not None
        self.head = backbone.head.to(backbone.ranks.device)
        self.engine = backbone.loader.private_engine()
        self.engine.mixed = self.engine.dtype != torch.float32
        model, language = self.engine.model, self.engine.sites.language
        if rank is None:
            language.float().requires_grad_(True)
            self.head = self.head.with_weight(nn.Parameter(self.head.weight.clone()))
        else:
            from peft import LoraConfig, get_peft_model

            torch.manual_seed(seed)
            blocks = self.engine.sites.blocks
            frozen = blocks[: min(int((1 - layers) * len(blocks)), len(blocks) - 1)]
            linear = {module for module in language.modules() if isinstance(module, nn.Linear)}
            linear -= {module for block in frozen for module in block.modules()}
            targets = [name for name, module in model.named_modules() if module in linear]
            config = LoraConfig(r=rank, lora_alpha=scale * rank, target_modules=targets)  # type: ignore[arg-type]
            self._peft = get_peft_model(model, config, revision=backbone.source.revision)
            config.base_model_name_or_path = public_name(backbone.source.pinned_name)
        self.weights: dict[str, Any] = {
            name: value for name, value in language.named_parameters() if value.requires_grad
        }
        for value in self.weights.values():
            value.data = value.data.float()
        self.weights |= {} if self.lora else {HEAD: self.head.weight}
        self._ready: dict[Exchange, Tensor] = {}  # see `batched`

    def _backbone(self, head: Head, key: str) -> Backbone:
        return Backbone(self.backbone.loader, self.backbone.cache, snapshot=Snapshot(self.engine, head, key))

    def logits(self, exchanges: Sequence[Exchange]) -> list[Tensor]:
        """For each exchange (answer tokens, vocabulary). Exchanges of similar length share one padded pass."""
        if all(each in self._ready for each in exchanges):
            return [self._ready[each] for each in exchanges]
        rows = list(map(self._backbone(self.head, "in training").row, exchanges))
        by_row: dict[Row, Tensor] = {}
        for group in _by_length(rows):
            by_row.update(zip(group, self.engine.forward(group), strict=True))
        return [self.head(row.predicting(by_row[row])) for row in rows]

    @contextmanager
    def batched(self, exchanges: Sequence[Exchange]) -> Iterator[None]:
        """Run these exchanges together. Within the block, `logits` returns their results without another pass."""
        self._ready = dict(zip(exchanges, self.logits(exchanges), strict=True))
        try:
            yield
        finally:
            self._ready = {}

    def changes(self) -> dict[str, Tensor]:
        """As an `EditFile` holds them."""
        if not self.lora:
            return self.weights
        factors = {".lora_A.default.weight": ("down", 1.0), ".lora_B.default.weight": ("up", self.scale)}
        return {
            f"{name.removesuffix(suffix)}.weight.{part}": factor * value.detach()
            for name, value in self.weights.items()
            for suffix, (part, factor) in factors.items()
            if name.endswith(suffix)
        }

    def as_backbone(self) -> Backbone:
        """The model as it is now, on the same weights and with cache keys of its own. It serves until the next step."""
        variant = digest({name: tensor_digest(value) for name, value in self.changes().items()})
        head = self.head.with_weight(self.head.weight.detach().to("cpu", copy=not self.lora))
        return self._backbone(head, digest("in training", variant))

    def save_adapter(self, folder: Path) -> None:
        """LoRA's weights as peft saves them, for `PeftModel.from_pretrained(model, folder)`. Without LoRA, nothing."""
        if self.lora:
            with TemporaryDirectory() as scratch, writing(scratch):  # peft would rewrite the folder's README.md
                self._peft.save_pretrained(scratch, save_embedding_layers=False)
                for path in Path(scratch).glob("adapter_*"):
                    write_bytes(folder / path.name, path.read_bytes())
