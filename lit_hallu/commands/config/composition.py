"""A recipe with what lies below and above it, composed by Hydra."""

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
from lit_hallu.commands.config.values import flatten, nested
from lit_hallu.errors import UserError
from lit_hallu.files import read_text

_GOES_WITH = {"method": "then", "decoder": "decoding"}  # what a recipe says of its own choice alone


def read_recipe(name: str, typed: Mapping[str, str]) -> dict[str, Any]:
    """By dotted key. A user's file composes like a shipped one, so its `defaults:` can name recipes and models."""
    path = Path(name).expanduser()
    try:
        if name not in recipes.names():
            if not path.is_file():
                raise UserError(f"recipe={name} is neither a file nor one of: {', '.join(recipes.names())}.")
            node = yaml.safe_load(read_text(path))
            if not isinstance(node, dict):
                raise UserError(f"{path} must hold `key: value` lines.")
            if isinstance(node.get("defaults"), list) and "_self_" not in node["defaults"]:
                node["defaults"].append("_self_")
            ConfigStore.instance().store(name := "_users_recipe", node)
        with initialize_config_dir(str(recipes.FOLDER), version_base=None):
            tree: Any = OmegaConf.to_container(compose(name))
        return _interpolated(dict(flatten(tree)), typed)
    except (yaml.YAMLError, HydraException, OmegaConfBaseException, RecursionError) as error:
        raise UserError(f"Cannot read the recipe {path}: {str(error).split('Config search path')[0].strip()}") from None


def _interpolated(recipe: dict[str, Any], typed: Mapping[str, str]) -> dict[str, Any]:
    """`${key}` sees what was typed too."""
    if not (keys := [key for key, value in recipe.items() if "${" in str(value) and key not in typed]):
        return recipe
    defaults = {key: default for key, (_, default) in GENERAL.items()}
    literal = {key: text.replace("${", "\\${") for key, text in typed.items() if key != "model"}
    whole = OmegaConf.create(nested(defaults | recipe | literal))
    values = {key: OmegaConf.select(whole, key) for key in keys}
    return recipe | {key: OmegaConf.to_object(v) if OmegaConf.is_config(v) else v for key, v in values.items()}


def layered(recipe: dict[str, Any], typed: Mapping[str, str]) -> dict[str, Any]:
    """The recipe lies above what its own method's and decoder's listings set, and below what any other's do."""
    if "model" in typed:
        others = {key: value for key, value in recipe.items() if not key.startswith("model.")}
        recipe = others | dict(flatten(recipes.listing("model", typed["model"]), "model."))
    unlabelled = (recipe | dict(typed)).get("data.images") not in (None, "null")
    below: dict[str, Any] = {}
    above: dict[str, Any] = {}
    for group in ("method", "decoder"):
        usual = recipe.get(group) or GENERAL[group][1]
        name = typed.get(group, recipe.get(group) or ("tilt" if unlabelled and group == "method" else usual))
        listing = {key: value for key, value in flatten(recipes.listing(group, name)) if not key.startswith("_")}
        (below if name == usual else above).update(listing | {group: name})
        if name != usual:
            recipe = {key: value for key, value in recipe.items() if key.partition(".")[0] != _GOES_WITH[group]}
    if any(key.startswith("verify.weights") for key in (*recipe, *typed)):
        below["verify.method"] = "combined"  # whose weights those are
    return below | recipe | above
