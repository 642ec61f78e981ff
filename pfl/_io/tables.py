"""Tables as CSV, Markdown and LaTeX. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pfl._io.atomic import write_text

Rows = Sequence[Mapping[str, Any]]  # a column that a row lacks is empty, as None is

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_LATEX = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{char: "{" + char + "}" for char in "[]*`'-"},  # no argument of \\, and no ligature
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "−": "$-$",
}


class Formatted(str):
    """A number that we have put into words, such as "+4.7 ± 1.7". Never a user's text."""


def write_table(stem: Path, rows: Rows) -> None:
    """Writes `stem` with the endings .csv, .md and .tex."""
    for ending, write in ((".csv", write_csv), (".md", write_markdown), (".tex", write_latex)):
        write(stem.with_name(stem.name + ending), rows)


def write_csv(path: Path, rows: Rows) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(map(_no_formula, line) for line in _lines(rows))
    write_text(path, text.getvalue())


def read_numbers(path: Path) -> list[dict[str, float]]:
    """A CSV table of our own that holds only numbers. Empty cells are left out."""
    with path.open(newline="", encoding="utf-8") as file:
        rows = csv.DictReader(file)
        return [{name: float(cell) for name, cell in row.items() if cell} for row in rows]


def write_markdown(path: Path, rows: Rows) -> None:
    header, *body = _texts(rows, _markdown)
    rule = ["--:" if is_number else "---" for is_number in _number_columns(rows)]
    write_text(path, "".join(f"| {' | '.join(line)} |\n" for line in (header, rule, *body)))


def write_latex(path: Path, rows: Rows) -> None:
    """A `tabular` to `\\input`, which needs the package booktabs."""
    header, *body = (" & ".join(line) + r" \\" for line in _texts(rows, _latex))
    sides = "".join("r" if is_number else "l" for is_number in _number_columns(rows))
    inside = [r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    write_text(path, "\n".join([rf"\begin{{tabular}}{{{sides}}}", *inside, r"\end{tabular}", ""]))


def _lines(rows: Rows) -> list[list[Any]]:
    names = list(dict.fromkeys(name for row in rows for name in row))
    return [names, *([row.get(name) for name in names] for row in rows)]


def _texts(rows: Rows, escaped: Callable[[str], str]) -> list[list[str]]:
    def text(cell: Any) -> str:
        if isinstance(cell, float):
            cell = Formatted(f"{cell:.4g}" if abs(cell) < 1000 else f"{cell:.0f}")
        if isinstance(cell, Formatted):
            return escaped(cell.replace("-", "−"))
        return "" if cell is None else escaped(re.sub(r"[\s\x00-\x1f\x7f]+", " ", str(cell)))

    return [[text(cell) for cell in line] for line in _lines(rows)]


def _number_columns(rows: Rows) -> list[bool]:
    columns = zip(*_lines(rows)[1:], strict=True)
    return [not any(map(_is_text, column)) for column in columns]


def _is_text(cell: Any) -> bool:
    return isinstance(cell, str) and not isinstance(cell, Formatted)


def _no_formula(cell: Any) -> Any:
    return "'" + cell if _is_text(cell) and _FORMULA.match(cell) else cell


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)


def _latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))
