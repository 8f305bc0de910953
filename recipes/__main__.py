"""List the shipped recipes and parts, or copy a recipe out with its settings spelled out.

usage: lit-hallu recipes [recipe=NAME [out=FILE] [key=value ...]]

examples:
  lit-hallu recipes
  lit-hallu recipes recipe=obliviate_qwen2vl7b out=mine.yaml
  lit-hallu fit recipe=mine.yaml
"""

from pathlib import Path

from lit_hallu.commands import cli
from lit_hallu.commands.config.settings import Settings
from lit_hallu.errors import UserError
from lit_hallu.files import write_bytes
from lit_hallu.recipes import names, summary

_KEYS = {"": "recipe", "model": "model", "method": "method", "decoder": "decoder"}
_KEYS |= {"verifier": "verify.method", "benchmark": "benchmarks"}


def recipes(*arguments: str) -> str:
    """Lists all that is shipped. Given arguments, it returns their settings as YAML, or writes them to `out=`.

    Args:
        *arguments: `key=value` strings, as on the command line, such as `"recipe=demo"`.
    """
    if not arguments:
        lines = []
        for group, key in _KEYS.items():
            lines += [f"{key + '=' + name:<38}{summary(name, group)}" for name in names(group)] + [""]
        return "\n".join(lines).strip()
    settings = Settings(arguments)

    from lit_hallu.commands.config.build import spell_out

    text = spell_out(settings)
    if not (out := settings["out"]):
        return text
    path = Path(out).expanduser()
    if path.exists():
        raise UserError(f"{path} exists. Choose another file with out=.")
    write_bytes(path, text.encode())
    return f"Wrote {path}. Use it with recipe={path}"


if __name__ == "__main__":
    cli.main(recipes, __doc__)
