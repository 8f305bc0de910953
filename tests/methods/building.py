"""Methods as `fit` builds them, for tests that look inside."""

from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.trainer import make_trainer, trainer_options
from lit_hallu.datamodule import HalluDataModule


def method_of(*arguments):
    """The method, its checked data set, and a function that trains it."""
    settings = Settings(arguments)
    vlm = build.vlm(settings)
    method = build.component(settings, "method", vlm=vlm)
    datamodule = HalluDataModule.of_dataset(vlm, build.dataset(settings), [])
    method.check(datamodule.dataset)

    def train():
        trainer = make_trainer(
            trainer_options(settings), vlm.backbone.ranks, [], logger=False, enable_checkpointing=False
        )
        trainer.fit(method, datamodule=datamodule)
        return method.save_head(f"{method.name}/{method.file_kind.NAME}")

    return method, datamodule.dataset, train


def logits_of(backbone, exchange):
    return backbone.head(backbone.store[backbone.cache_states([exchange])[0]]["states"])
