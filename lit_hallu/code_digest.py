"""A digest of a class's code, so that an edit to it serves no old reply and resumes no old run."""

import ast
import importlib.util
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from lit_hallu.content import INSTALLED, content_key
from lit_hallu.files import digest


def _file_of(module: ModuleType | None) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file) if file and file.endswith(".py") and Path(file).is_file() else None


def _find_file(name: str) -> Path | None:
    """A module's source, found without running it, so that it makes no difference whether it has been imported yet."""
    top, *below = name.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:  # a script, or a module that was made in memory
        return None
    if spec is None:
        return None
    if below:
        places = [Path(folder, *below) for folder in spec.submodule_search_locations or ()]
        files = [file for place in places for file in (place / "__init__.py", place.with_suffix(".py"))]
    else:
        files = [Path(spec.origin or "")]
    return next((file for file in files if file.suffix == ".py" and file.is_file()), None)


def _counts(name: str, file: Path, root: str) -> bool:
    """Whether an imported module is ours, in the package of the class's own module `root`, or not installed."""
    return name.partition(".")[0] in ("lit_hallu", root.partition(".")[0]) or not str(file).startswith(INSTALLED)


def _nested(node: ast.AST) -> Iterator[ast.AST]:
    """The node and every statement in it. `ast.walk` also visits each expression, which takes ten times as long."""
    yield node
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            yield from _nested(child)


def _imported(name: str, file: Path, tree: ast.Module) -> Iterator[str]:
    """Every name that may be a module, in any import of the file, also inside a function."""
    package = name.split(".") if file.name == "__init__.py" else name.split(".")[:-1]
    for node in _nested(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            base = ".".join(filter(None, (*start, node.module)))
            yield from (base, *(f"{base}.{each.name}" for each in node.names))


def _statements(tree: ast.Module) -> str:
    """Without comments, layout and docstrings, which change no result."""
    for node in _nested(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body[0] = ast.Pass()
    return ast.unparse(tree)


@cache
def _parsed(name: str, file: Path, source: bytes) -> tuple[str, frozenset[str]]:
    """A digest of the module's statements, and what it imports."""
    tree = ast.parse(source)
    return digest(_statements(tree)), frozenset(_imported(name, file, tree))


def _code_digest(kind: Any) -> str:
    """Covers the files of the class and of its bases, and all that those import of ours or of the user's own."""
    bases = [base for base in kind.__mro__ if any(parent.__name__ == "Component" for parent in base.__mro__[1:])]
    code: dict[str, str] = {}
    for base in bases:
        module = sys.modules.get(base.__module__)
        root = getattr(getattr(module, "__spec__", None), "name", base.__module__)  # under `python -m`, not `__main__`
        if not (own := _file_of(module)):  # as in a notebook
            code[base.__qualname__] = content_key(base)
        pending, looked_up = {root: own} if own else {}, set(code)
        while pending:
            name, file = pending.popitem()
            code[name], imported = _parsed(name, file, file.read_bytes())
            for each in imported - looked_up - code.keys():
                if (source := _find_file(each)) and _counts(each, source, root):
                    pending[each] = source
            looked_up |= imported
    return digest(kind.__qualname__, code)[:16]


code_digest: Callable[[Any], str] = cache(_code_digest)
