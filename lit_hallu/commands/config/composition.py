"""The settings that lie below a command's arguments: a recipe, composed by Hydra, and the listings that it names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lit_hallu import recipes
from lit_hallu.commands.config.keys import GENERAL
from lit_hallu.commands.config.values import flatten, is_within, nested
from lit_hallu.errors import UserError
from lit_hallu.files import read_json, read_text

# What a recipe sets for its own method or decoder is dropped when an argument names another one.
_DROPPED_WITH = {"method": "then", "decoder": "decoding"}


def _migrated(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The config.yaml of an earlier release's run, with the keys that were added since set to what that run did."""
    record = read_json(folder / "run.json") if (folder / "run.json").is_file() else None
    if not (isinstance(record, dict) and "command" in record and record.get("format", 1) in (1, 2)):
        return config
    config = {"unlearn.average": "batch"} | config
    if "format" not in record:
        config = {"data.retain": "references", "data.seed": config.get("seed", 0)} | config
        config["lexicon"] = config.get("lexicon", "builtin").removesuffix(":published") + ":published"
    return config


def _compose(name: str) -> dict[str, Any]:
    with initialize_config_dir(str(recipes.FOLDER), version_base=None):
        tree: Any = OmegaConf.to_container(compose(name))
    return dict(flatten(tree))


def _compose_file(path: Path) -> dict[str, Any]:
    """A user's file composes like a shipped recipe, so its `defaults:` can name recipes and models."""
    node = yaml.safe_load(read_text(path))
    if not isinstance(node, dict):
        raise UserError(f"{path} must hold `key: value` lines.")
    if isinstance(node.get("defaults"), list) and "_self_" not in node["defaults"]:
        node["defaults"].append("_self_")
    ConfigStore.instance().store("_users_recipe", node)
    recipe = _compose("_users_recipe")
    return _migrated(recipe, path.parent) if path.name == "config.yaml" else recipe


def read_recipe(name: str, typed: Mapping[str, str]) -> dict[str, Any]:
    """A shipped recipe or a file, by dotted key. `${key}` in it is resolved, and sees the typed arguments too."""
    path = Path(name).expanduser()
    if name not in recipes.names() and not path.is_file():
        raise UserError(f"recipe={name} is neither a file nor one of: {', '.join(recipes.names())}.")
    try:
        recipe = _compose(name) if name in recipes.names() else _compose_file(path)
        defaults = {key: default for key, (_, default) in GENERAL.items()}
        literal = {key: text.replace("${", "\\${") for key, text in typed.items() if key != "model"}
        for key in [key for key, value in recipe.items() if "${" in str(value) and key not in typed]:
            value = OmegaConf.select(OmegaConf.create(nested(defaults | recipe | literal)), key)
            recipe[key] = OmegaConf.to_object(value) if OmegaConf.is_config(value) else value
    except (yaml.YAMLError, HydraException, OmegaConfBaseException, RecursionError) as error:
        raise UserError(f"Cannot read the recipe {path}: {str(error).split('Config search path')[0].strip()}") from None
    return recipe


def with_listings(recipe: dict[str, Any], typed: Mapping[str, str]) -> dict[str, Any]:
    """Adds what the listings of the model, the method and the decoder set.

    A recipe overrides the listings of its own method and decoder. The listing of any other one overrides the recipe.
    """
    if "model" in typed:
        recipe = {key: value for key, value in recipe.items() if not is_within(key, "model")}
        recipe |= flatten(recipes.listing("model", typed["model"]), "model.")
    everything = recipe | dict(typed)
    has_no_labels = everything.get("data.images") not in (None, "null")
    for group, dropped in _DROPPED_WITH.items():
        usual = recipe.get(group) or GENERAL[group][1]
        name = everything.get(group) or ("tilt" if has_no_labels and group == "method" else usual)
        listing = {key: value for key, value in flatten(recipes.listing(group, name)) if not key.startswith("_")}
        if name == usual:
            recipe = listing | recipe
        else:
            recipe = {key: value for key, value in recipe.items() if not is_within(key, dropped)} | listing
        recipe[group] = name
    if any(is_within(key, "verify.weights") for key in everything):
        recipe.setdefault("verify.method", "combined")  # the verifier that has such weights
    return recipe
