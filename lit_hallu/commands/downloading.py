"""`download`: builds the parts of a run as the run would, so that each fetches what it needs."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import constants as hub

from lit_hallu.checking.regressions import Fitted
from lit_hallu.commands.comparing import tuning
from lit_hallu.commands.comparing.rows import plan_rows
from lit_hallu.commands.config import build
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.planning.disk import downloads, require_room
from lit_hallu.datamodule import HalluDataModule
from lit_hallu.errors import UserError
from lit_hallu.files import default_cache
from lit_hallu.methods.base import Method
from lit_hallu.ranks import Ranks
from lit_hallu.vlm import VLM


@dataclass(frozen=True)
class Downloaded:
    """`photos` counts those that are scored or can be trained on. Each has been opened once."""

    cache: Path
    photos: int

    def __str__(self) -> str:
        return (
            f"The run can now do without a network, with {self.photos:,} photo(s). It must see {self.cache} as cache=, "
            f"and {hub.HF_HUB_CACHE}. Set HF_HUB_OFFLINE=1 there, so that it does not wait for the hub."
        )


def _trains(method: Method, datamodule: HalluDataModule) -> bool:
    """Settings that do not say how much of COCO to train on are those of an evaluation."""
    try:
        method.require_bounded(datamodule.declared[0])
    except UserError:
        return False
    return True


def _download_data(settings: Settings, vlm: VLM, method: Method) -> tuple[set[Path], bool]:
    """The photos, and whether training needs a verifier.

    Which photos mining comes to depends on the model's captions, so all training photos are taken.
    """
    data = build.dataset(settings, Ranks())
    datamodule = HalluDataModule.of_dataset(vlm, data, *build.benchmarks(settings, data.annotated))
    trains = _trains(method, datamodule)
    require_room(downloads(vlm.backbone, data, (data.max_val or 0) + (data.max_train or 0)))
    scored = datamodule.suite.pictures
    photos = [*(data.val_photos if data.annotated else ()), *(data.train_photos if trains else ())]
    require_room(downloads(vlm.backbone, data, len(photos)))
    data.word_list  # noqa: B018
    data.obtain(pictures := [photo.picture for photo in photos])
    if trains:
        method.check(data)
    return {picture.path for picture in (*scored, *pictures)}, trains and method.uses_verifier(data)


def _download_run(settings: Settings) -> set[Path]:
    """Binding a part loads its helper models. Identifying a model reads its weights, and so downloads them."""
    build.trained(settings)
    vlm, photos, verifies = build.vlm(settings, Ranks(), assisted=True), set[Path](), False
    # `caption` and `check` work on the user's images, whatever data their recipe names.
    if (settings.is_set("data") or settings.is_set("benchmarks")) and not settings.is_set("images"):
        photos, verifies = _download_data(settings, vlm, build.component(settings, "method", vlm=vlm))
    require_room(downloads(vlm.backbone))
    vlm.backbone.describe()
    build.component(settings, "decoder").bind(vlm.backbone)
    if verifies or settings.is_set("verify") or settings.is_set("extract"):
        build.extractor(settings).bind(vlm.backbone)
        for name in (settings["verify.method"], *settings.peek("verify.compare", list[str], [])):
            if isinstance(verifier := build.component(settings, "verifier", name).bind(vlm.backbone), Fitted):
                verifier.models()
    return photos


def download_all(settings: Settings) -> Downloaded:
    """Keys that do not bear on downloads are accepted, so that a run's own arguments can be given as they are."""
    build.show_progress(settings)
    photos, rows = _download_run(settings), plan_rows(settings)
    for row in rows:
        photos |= _download_run(row.settings)
    if rows:
        with tempfile.TemporaryDirectory() as scratch:
            plan = tuning.prepare(rows, Path(scratch), settings["tuning.images"], settings["tuning.min_recall"])
        build.dataset(settings, Ranks()).obtain(plan.pictures)
    return Downloaded(default_cache(settings["cache"]), len(photos))
