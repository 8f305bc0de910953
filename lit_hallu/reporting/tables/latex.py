"""A table for a paper. It needs booktabs alone, and fits the text of an `article` page."""

import math
import unicodedata
from dataclasses import replace
from functools import partial

from lit_hallu.reporting.tables.table import Column, Table

_WIDTH, _HEIGHT, _GAP, _RULES = 345, 515, 6, 24  # in points; the height leaves room for a caption
# Each size's digit width and line height in points. Computer Modern's small cuts are wide.
_SIZES = {"small": (4.63, 11), "footnotesize": (4.25, 9.5), "scriptsize": (3.99, 8)}
_LONGEST_TEXT = 24  # in digit widths; a longer name or setting wraps

_WIDE = (
    dict.fromkeys(" .,:[]ijl", 0.65) | dict.fromkeys("+-=mw%", 1.6) | dict.fromkeys("MW", 2) | dict.fromkeys("↑↓", 1.1)
)

_SYMBOLS = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {mark: f"${mark}$" for mark in "<>|"}
_SYMBOLS |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "]": "{]}"}
_SYMBOLS |= {"*": "{*}", '"': "''", "ß": r"\ss{}", "ø": r"\o{}", "æ": r"\ae{}", "ł": r"\l{}", ".": r"\S{}"}
_SYMBOLS |= {"↑": r"$\uparrow$", "↓": r"$\downarrow$", "†": r"$^\dagger$", "‡": r"$^\ddagger$", "±": r"$\pm$"}
_SYMBOLS |= {"\N{EN DASH}": "--", "\N{EM DASH}": "---", "\N{MULTIPLICATION SIGN}": r"$\times$", "Δ": r"$\Delta$"}
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau"
_SYMBOLS |= {  # Unicode spells it "lamda"
    unicodedata.lookup(f"greek small letter {name.replace('lambda', 'lamda')}"): f"$\\{name}$"
    for name in _GREEK.split()
}
_ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"', "\u030c": "v", "\u0327": "c"}


def escape(text: str) -> str:
    r"""Text that pdflatex prints as it stands. A character that it has no font for becomes its code point.

    >>> print(escape("Café_1 猫"))
    Caf\'{e}\_1 U+732B
    """

    def character(mark: str) -> str:
        base, *accents = list(unicodedata.normalize("NFD", mark))
        if mark in _SYMBOLS or (mark.isascii() and mark.isprintable()):
            return _SYMBOLS.get(mark, mark)
        if base.isascii() and len(accents) == 1 and accents[0] in _ACCENTS:
            return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
        return f"U+{ord(mark):04X}"

    return "".join(map(character, unicodedata.normalize("NFC", " ".join(text.split()))))


def _digits_wide(text: str) -> float:
    """The width of a text in digit widths. It errs on the wide side."""
    return sum(_WIDE.get(mark, 1.5 if mark.isupper() else 1.05 if ord(mark) < 0x2100 else 8) for mark in text)


def _wrapped(text: str, digit: float) -> float:
    return digit * min(_digits_wide(text), _LONGEST_TEXT)


def _text(text: str) -> str:
    """Escaped text, in which a long word, such as a path, may break anywhere."""
    words = (
        r"\allowbreak{}".join(map(escape, w)) if _digits_wide(w) > _LONGEST_TEXT else escape(w) for w in text.split()
    )
    return " ".join(words)


def _cell(column: Column, row: int) -> str:
    (value, bounds), cell = column.parts(row), column.cells[row]
    if isinstance(cell.value, str):
        return _text(value)
    value, bounds = (escape(part).replace("-", "$-$") for part in (value, bounds))
    value = rf"\textbf{{{value}}}" if cell.best else value
    return f"{value}{escape(cell.marks)} {bounds}".strip()


def _alignment(texts: list[str], digit: float, otherwise: str) -> str:
    return f"p{{{digit * _LONGEST_TEXT:.0f}pt}}" if max(map(_digits_wide, texts)) > _LONGEST_TEXT else otherwise


def _tabular(panel: Table, digit: float, stretched: bool) -> list[str]:
    kind, width, fill = ("tabular*", r"{\linewidth}", r"\extracolsep{\fill}") if stretched else ("tabular", "", "")
    alignments = [_alignment(panel.names, digit, "l")]
    alignments += [
        _alignment(["", *(c.value for c in column.cells if isinstance(c.value, str))], digit, "r")
        for column in panel.columns
    ]
    lines = [rf"\noindent\begin{{{kind}}}{width}{{@{{{fill}}}{''.join(alignments)}@{{}}}}", r"\toprule"]
    if any(group for group, _ in panel.spans):
        groups, rules, start = [""], "", 2
        for group, count in panel.spans:  # a title of no width cannot stretch its columns
            side = "c" if count > 1 else "r"
            groups.append(rf"\multicolumn{{{count}}}{{{side}}}{{\makebox[0pt][{side}]{{{escape(group)}}}}}")
            rules += rf"\cmidrule(l){{{start}-{start + count - 1}}}" * bool(group)
            start += count
        lines += [" & ".join(groups) + r" \\", rules]
    lines += [" & ".join([escape(panel.corner), *(escape(c.heading) for c in panel.columns)]) + r" \\", r"\midrule"]
    lines += [
        " & ".join([_text(panel.names[row]), *(_cell(column, row) for column in panel.columns)]) + r" \\"
        for row in panel.filled
    ]
    return [*lines, r"\bottomrule", rf"\end{{{kind}}}\par\medskip"]


def _pages(table: Table, size: str) -> list[list[Table]]:
    """The panels of each page. The notes go on the first."""
    digit, line = _SIZES[size]
    measure = partial(_wrapped, digit=digit)
    heights = [
        1 if wide <= _LONGEST_TEXT else math.ceil(1.3 * wide / _LONGEST_TEXT) for wide in map(_digits_wide, table.names)
    ]
    pages: list[list[Table]] = [[]]
    used = line * math.ceil(digit * sum(map(_digits_wide, table.notes)) / _WIDTH)
    for panel in table.panels(_WIDTH - max(map(measure, [table.corner, *table.names])), measure, _GAP):
        height = _RULES + line * (2 + sum(heights[row] for row in panel.filled))
        if pages[-1] and used + height > _HEIGHT:
            pages.append([])
            used = 0
        pages[-1].append(panel)
        used += height
    return pages


def latex(table: Table) -> list[str]:
    """The source of each page. Columns that are too many for the width continue in panels below.

    The type is the largest that needs the fewest panels. The intervals are left out before a second page is begun.
    """
    bare = replace(
        table, columns=[replace(c, cells=[replace(e, interval=None) for e in c.cells]) for c in table.columns]
    )
    for form in (table, bare):
        layouts = {size: _pages(form, size) for size in _SIZES}
        size, pages = min(layouts.items(), key=lambda layout: (len(layout[1]), sum(map(len, layout[1]))))
        if len(pages) == 1:
            break
    else:
        size, pages = layouts.popitem()  # the smallest type, so that the first page holds the most
    sources = []
    for number, panels in enumerate(pages, 1):
        lines = [rf"% Part {number} of {len(pages)}. Needs \usepackage{{booktabs}}. table.csv has all the intervals."]
        lines.append(rf"\par\smallskip\begingroup\{size}\setlength{{\tabcolsep}}{{{_GAP // 2}pt}}")
        lines += [each for panel in panels for each in _tabular(panel, _SIZES[size][0], len(panels) > 1)]
        lines += [r"\raggedright", *map(_text, table.notes)] if number == 1 else []
        sources.append("\n".join([*lines, r"\par\endgroup", ""]))
    return sources
