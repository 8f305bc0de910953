"""The rules of the package's layout, which docs/development.md explains."""

import ast
import graphlib
import inspect
import re
from collections import Counter

import pytest

from docs.mkdocs_hooks import public_api
from tests.conftest import REPOSITORY

# A part may import those before it.
LAYERS = ["errors", "processes", "spreadsheets", "files", "content", "code_digest", "recipes", "components", "ranks"]
LAYERS += ["progress", "objects", "claims", "metrics", "data", "messages", "backbone", "servers", "artifacts"]
LAYERS += ["checking", "decoding", "benchmarks", "reporting", "vlm", "rewards"]
LAYERS += ["datamodule", "lightning_base", "callbacks", "probing", "methods", "auditing", "commands"]
# Other parts import only what the `__init__.py` of these, or of a folder in them, exports.
SEALED = ("backbone", "artifacts", "servers")


def _module(path):
    """Its name below `lit_hallu`, which is "" for the package itself."""
    parts = path.relative_to(REPOSITORY).with_suffix("").parts
    return ".".join(part for part in parts if part not in ("lit_hallu", "__init__"))


FILES = {
    _module(path): path for top in ("lit_hallu", "callbacks", "recipes") for path in (REPOSITORY / top).rglob("*.py")
}
TREES = {module: ast.parse(path.read_text(encoding="utf-8")) for module, path in FILES.items()}


def _nodes(*kinds):
    return [(module, node) for module, tree in TREES.items() for node in ast.walk(tree) if isinstance(node, kinds)]


# (importing module, imported path), those inside functions and for type checkers too
IMPORTS = [
    (module, f"{getattr(node, 'module', '')}.{alias.name}".strip("."))
    for module, node in _nodes(ast.Import, ast.ImportFrom)
    for alias in node.names
]
OWN_IMPORTS = [
    (module, own if (own := path.removeprefix("lit_hallu.")) in FILES else own.rpartition(".")[0], own.split(".")[-1])
    for module, path in IMPORTS
    if path.startswith("lit_hallu.") and path != "lit_hallu.__version__"
]


def _part(module):
    return module.split(".")[0]


def test_imports_point_one_way():
    def layer(module):
        """The files that start commands, and the package's own exports, are above all layers."""
        is_script = _part(module) not in LAYERS and FILES[module].parent.name == "lit_hallu"
        is_script |= module.endswith("__main__")
        return len(LAYERS) if is_script else LAYERS.index(_part(module))

    assert len(OWN_IMPORTS) > 500
    assert not [node for node in _nodes(ast.ImportFrom) if node[1].level], "imports are absolute"
    assert not [(module, target) for module, target, _ in OWN_IMPORTS if layer(target) > layer(module)]


def test_no_files_import_each_other_in_a_circle():
    graph = graphlib.TopologicalSorter()
    for module, target, _ in OWN_IMPORTS:
        graph.add(module, target)
    graph.prepare()  # its CycleError lists the circle


def test_outsiders_use_only_what_a_sealed_part_exports():
    exported = {
        (module, name)
        for module, node in _nodes(ast.Assign)
        if FILES[module].name == "__init__.py" and ast.unparse(node.targets[0]) == "__all__"
        for name in ast.literal_eval(node.value)
    }
    uses = [use for use in OWN_IMPORTS if _part(use[1]) in SEALED and _part(use[0]) != _part(use[1])]
    assert len(uses) > 50
    assert not [use for use in uses if use[1:] not in exported]


def test_only_the_backbone_and_artifacts_know_transformers():
    users = {_part(module) for module, path in IMPORTS if _part(path) in ("transformers", "peft")}
    assert users == {"backbone", "artifacts"}


def test_only_interventions_register_hooks():
    users = {module for module, node in _nodes(ast.Attribute) if re.fullmatch(r"register_\w*hook", node.attr)}
    assert users and all(module.startswith("backbone.interventions.") for module in users), users


def test_no_object_changes_its_class_or_is_cloned_through_its_dict():
    text = {module: ast.unparse(tree) for module, tree in TREES.items()}
    assert not [module for module in text if re.search(r"\.__class__ = |\.__dict__|\.update\(vars\(", text[module])]


def test_no_two_classes_share_a_name():
    counts = Counter(node.name for _, node in _nodes(ast.ClassDef))
    assert not [name for name, count in counts.items() if count > 1]


def _undescribed(target):
    """The arguments that no `Args:` section describes. A class may leave those that it inherits to its base."""
    if inspect.isclass(target):
        owners = [base for base in target.__mro__ if base.__module__.startswith("lit_hallu")]
        constructor = next((vars(base)["__init__"] for base in owners if "__init__" in vars(base)), None)
        names = list(inspect.signature(constructor or (target if issubclass(target, tuple) else lambda: 0)).parameters)
    else:
        owners, names = [target], list(inspect.signature(target).parameters)
    sections = "\n".join(
        re.findall(r"^ *Args:\n((?:.+\n?)+)", "\n\n".join(each.__doc__ or "" for each in owners), re.M)
    )
    return [name for name in names if name != "self" and not re.search(rf"^ +\**{name}:", sections, re.M)]


API = public_api()


@pytest.mark.parametrize("path", API)
def test_the_api_reference_describes_each_argument(path):
    assert API[path].__doc__
    assert not _undescribed(API[path])
