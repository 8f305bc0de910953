"""From settings to the library's objects. A constructor gets the keys of its own arguments, and no others."""

import inspect
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from lit_hallu import progress, recipes
from lit_hallu.code_digest import code_digest
from lit_hallu.commands.config import keys
from lit_hallu.commands.config.settings import Settings
from lit_hallu.commands.config.values import is_within
from lit_hallu.components import Component, factory, find_class, parameters
from lit_hallu.errors import OptionError, UserError
from lit_hallu.files import default_cache
from lit_hallu.ranks import ONE_DEVICE, Ranks

if TYPE_CHECKING:
    from lit_hallu.artifacts import HeadFile
    from lit_hallu.data.dataset import Dataset
    from lit_hallu.vlm import VLM

T = TypeVar("T")

_DATA = [key for section in ("", "data", "caption") for key in keys.part_keys(section)]
_TRAINING_DATA = ("data.max_train", "data.images", "data.instructions", "data.released", "data.exclude")
_VQA_SAMPLE = 100  # photos, with about five questions each


def _read_options(settings: Settings, target: Any, wanted: Iterable[str]) -> dict[str, Any]:
    """By key: the value of each key whose last part names an argument of `target`, with that argument's type."""
    options = {}
    for key in wanted:
        if parameter := parameters(target).get(key.rpartition(".")[2]):
            if parameter.default is inspect.Parameter.empty and not settings.is_set(key):
                raise UserError(f"{target.__qualname__} needs {key}.")
            options[key] = settings.get(key, parameter.annotation, parameter.default)
    return options


def call(settings: Settings, create: Callable[..., T], wanted: Iterable[str], **fixed: Any) -> T:
    """Calls a class, or its `factory`, with the `wanted` keys, the `fixed` arguments, and the parts that it takes."""
    target = getattr(create, "func", create)
    key_of = {name: key for key in wanted if (name := key.rpartition(".")[2]) not in fixed}
    options = _read_options(settings, target, key_of.values())
    arguments = fixed | {key.rpartition(".")[2]: value for key, value in options.items()}
    for name, parameter in parameters(target).items():
        if name in _UNLISTED and name not in arguments:
            arguments[name] = _UNLISTED[name](settings, parameter.default)
    try:
        return create(**arguments)
    except OptionError as error:
        raise settings.blame(error, key_of.get(error.name, error.name)) from None


def part(settings: Settings, target: Callable[..., T], section: str, **fixed: Any) -> T:
    """Builds `target` from the keys of one section of `keys.PARTS`."""
    return call(settings, target, keys.part_keys(section), **fixed)


def base_class(group: str) -> type[Any]:
    if group == "method":
        from lit_hallu.methods.base import Method

        return Method
    if group == "benchmark":
        from lit_hallu.benchmarks.base import Benchmark

        return Benchmark
    from lit_hallu.checking.verifiers import Verifier
    from lit_hallu.decoding.base import Decoder

    return Decoder if group == "decoder" else Verifier


def component(settings: Settings, group: str, name: str | None = None, **fixed: Any) -> Any:
    """The method, decoder, verifier or benchmark of that name or import path; by default, the one that is set."""
    name = name or settings["verify.method" if group == "verifier" else group]
    create, listing = factory(group, name, base_class(group)), recipes.listing(group, name)
    wanted = keys.listed_keys(listing)
    if listing["_target_"] == name:  # a user's class, which takes all its options from one section
        section = keys.OWN_SECTIONS[group]
        wanted = [f"{section}.{argument}" for argument in parameters(create.func) if argument not in _UNLISTED]
        for key in settings.values.keys() - settings.typed.keys():
            # Several benchmarks may share their section.
            if group != "benchmark" and is_within(key, section) and not is_within(key, *keys.known_keys(), *wanted):
                raise UserError(f"Unknown setting {key} in {settings.recipe}: {name} has no such argument.")
    settings.code[f"{group} {name}"] = code_digest(create.func)
    return call(settings, create, wanted, **fixed)


def _guard(settings: Settings, default: Any) -> Component:
    """The method's own floors, but for those that are set."""
    from lit_hallu.methods.guard import Guard

    usual, types = (default or Guard()).options, parameters(Guard)
    names = keys.PARTS["guard"].split()
    return Guard(**usual | {n: settings.get(f"guard.{n}", types[n].annotation, usual[n]) for n in names})


def extractor(settings: Settings, default: Any = None) -> Any:
    from lit_hallu.checking.extraction import Extractor

    return part(settings, Extractor, "extract")


def judge(settings: Settings, default: Any = None) -> Any:
    from lit_hallu.benchmarks.judges.judge import Judge

    return part(settings, Judge, "judge")


# A constructor's argument with one of these names is filled from that part's own keys, though no listing names it.
_UNLISTED: dict[str, Callable[[Settings, Any], Any]] = {
    "seed": lambda settings, _: settings["seed"],
    "cache": lambda settings, _: settings["cache"],
    "verifier": lambda settings, _: component(settings, "verifier"),
    "guard": _guard,
    "compare": lambda settings, default: [
        component(settings, "verifier", name) for name in settings.get("verify.compare", list[str], list(default))
    ],
    "extractor": extractor,
    "judge": judge,
}


def show_progress(settings: Settings) -> None:
    progress.enable(settings.get("trainer.enable_progress_bar", bool, True))


def hardware(settings: Settings) -> dict[str, Any]:
    values = {name: settings.get(f"trainer.{name}", Any, default) for name, default in ONE_DEVICE.items()}
    return {name: ONE_DEVICE[name] if value is None else value for name, value in values.items()}


def ranks(settings: Settings) -> Ranks:
    """Starts the other processes, or joins those that torchrun or SLURM started."""
    show_progress(settings)
    return Ranks.launch(hardware(settings), settings["strategy"])


def trained(settings: Settings) -> "HeadFile | None":
    """Opens `head=`. What is left open of `model.*` is filled in with the file's base model."""
    from lit_hallu.artifacts import open_trained

    if not (place := settings["head"]):
        return None
    file = open_trained(place, settings.peek("cache"))
    if not settings.peek("model.name", str):
        settings.values |= {"model.name": file.locate_base(), "model.revision": file.model_revision}
    settings.values = {f"model.processor.{name}": v for name, v in file.model_processor.items()} | settings.values
    return file


def vlm(settings: Settings, launched: Ranks | None = None, assisted: bool = False) -> "VLM":
    """The model that `model.*` describes, without reading its weights. Call `trained` first: a head names its model.

    With `assisted`, `model.url` may name a server that writes the untouched model's replies.
    """
    from lit_hallu.backbone import Backbone
    from lit_hallu.backbone.loading import ModelSettings
    from lit_hallu.servers import Endpoint
    from lit_hallu.vlm import VLM

    if (served := settings.peek("model.url", str)) and not assisted:
        raise UserError("This needs the model's weights and hidden states, which a server (model.url) does not give.")
    model = part(settings, ModelSettings, "model")
    if settings["strategy"] == "fsdp" and model.quantize:
        raise UserError(
            "strategy=fsdp cannot shard quantised weights. Drop one: strategy=ddp works with model.quantize."
        )
    launched = launched or ranks(settings)
    name = settings.get("model.served_name", str, model.name) if served else None
    server = part(settings, Endpoint, "model", name=name) if served else None
    return VLM.of_backbone(Backbone(model, default_cache(settings["cache"]), launched), server=server)


def dataset(settings: Settings, launched: Ranks | None = None, training: bool = True) -> "Dataset":
    """The data set that `data.*` describes. Without `training`, the keys that choose training data stay unread."""
    from lit_hallu.data.dataset import Dataset

    settings["seed"]
    return call(settings, Dataset, (key for key in _DATA if training or key not in _TRAINING_DATA), ranks=launched)


def benchmarks(settings: Settings, annotated: bool = True) -> tuple[list[Any], bool]:
    """The benchmarks, and whether one that the data cannot serve may be left out. It may, unless they were typed."""
    names = settings["benchmarks"]
    if names is None:
        names = ["popev2", "chair"] if annotated else []
        # VQA is fetched unasked only by a run that fetches COCO from its public home anyway.
        fetches_coco = not any(settings.peek(f"data.{key}", str) for key in ("root", "images"))
        fetches_coco &= not (settings.peek("data.demo", bool) or settings.is_set("data.download"))
        if fetches_coco and not settings.is_set("vqa"):
            settings.values["vqa.max_photos"] = _VQA_SAMPLE
        names += ["vqa"] * settings.is_set("vqa")
    return [component(settings, "benchmark", name) for name in dict.fromkeys(names)], "benchmarks" not in settings.typed


def data_provenance(data: "Dataset") -> dict[str, Any]:
    root = str(data.root) if data.root else "the demo's photos" if data.demo else None if data.images else "COCO"
    return {"root": root, "val": data.val_name if data.annotated else None, "seed": data.seed}


def training_captions(data: "Dataset") -> list[str]:
    """A reference caption of each training photo that has any."""
    from lit_hallu.data.subsets import shuffled_photos

    photos = shuffled_photos(data.training_subset(data.allowed.values()), data.seed, "extract")
    return [caption for photo in photos for caption in photo.captions[:1]]


def spell_out(settings: Settings) -> str:
    """As YAML, with the defaults of the model, the data, the method, the decoder and the benchmarks."""
    from lit_hallu.backbone.loading import ModelSettings
    from lit_hallu.data.dataset import Dataset

    _read_options(settings, ModelSettings, keys.part_keys("model"))
    _read_options(settings, Dataset, _DATA)
    chosen = [("method", settings["method"]), ("decoder", settings["decoder"])]
    chosen += [("benchmark", name) for name in settings["benchmarks"] or ("popev2", "chair")]
    for group, name in chosen:
        kind = find_class(group, name, base_class(group))
        _read_options(settings, kind, keys.listed_keys(recipes.listing(group, name)))
        if guard := parameters(kind).get("guard"):
            _guard(settings, guard.default)
    return settings.dump()
