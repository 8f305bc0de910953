"""HallusionBench's questions, and the prompt of its judge."""

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_hallu.data.published.releases import syntax_of
from lit_hallu.errors import UserError

_ID_FIELDS = ("category", "subcategory", "set_id", "figure_id", "question_id")


@dataclass(frozen=True)
class Place:
    """A question's place in the benchmark. A set is a figure and its edited copies, all with the same questions."""

    category: str
    subcategory: str
    set: str
    figure: str
    question: str

    @classmethod
    def of(cls, row: dict[str, Any]) -> "Place":
        """Reads a row's own columns, or VLMEvalKit's `index`, which has one more part after the subcategory.

        >>> Place.of({"index": "VD_math_1_7_0_2"}).id
        'VD/math/7/0/2'
        """
        if "set_id" not in row and len(parts := str(row.get("index")).split("_")) == 6:
            return cls(*parts[:2], *parts[3:])
        return cls(*(str(row[name]).strip().removesuffix(".0") for name in _ID_FIELDS))

    @property
    def set_id(self) -> str:
        return f"{self.category}/{self.subcategory}/{self.set}"

    @property
    def id(self) -> str:
        return f"{self.set_id}/{self.figure}/{self.question}"

    @property
    def file(self) -> str | None:
        """The image's file name. Figure 0 of a "visual supplement" set has none: it is asked without an image."""
        return None if (self.category, self.figure) == ("VS", "0") else f"{self.set_id}_{self.figure}.png"


def judge_prompt(path: Path) -> list[str]:
    """The four texts around the question, the reference and the reply in the prompt of the authors' utils.py."""
    functions = (node for node in syntax_of(path).body if isinstance(node, ast.FunctionDef))
    nodes = [node for each in functions if each.name == "evaluate_by_chatgpt" for node in ast.walk(each)]
    texts = [""]
    for node in sorted((n for n in nodes if isinstance(n, ast.Assign | ast.AugAssign)), key=lambda n: n.lineno):
        if ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target) != "prompt":
            continue
        if isinstance(node.value, ast.Constant):
            texts[-1] += str(node.value.value)
        else:
            texts.append("")
    if len(texts) != 4:
        raise UserError(f"{path} is not HallusionBench's utils.py, whose evaluate_by_chatgpt holds the judge's prompt.")
    return texts
