"""Users' text stays text in every kind of table."""

import csv
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pfl._io.figures import new_figure, plain, save_figure
from pfl._io.tables import Formatted, read_numbers, write_csv, write_markdown, write_table

NAMES = st.text("a=+-@\t\r\n ,\"'|*_`<>&[]()\\$~#!", max_size=8)


@given(name=NAMES)
def test_a_name_is_one_cell_and_no_formula(tmp_path_factory, name):
    write_csv(path := tmp_path_factory.getbasetemp() / "t.csv", [{"name": name, "score": -1.5}])
    with path.open(newline="") as file:
        _, (cell, score) = csv.reader(file)
    assert cell in (name, "'" + name)
    assert not cell.strip().startswith(tuple("=+-@"))
    assert score == "-1.5"


@given(name=NAMES)
def test_markdown_shows_a_name_as_it_is(tmp_path_factory, name):
    write_markdown(path := tmp_path_factory.getbasetemp() / "t.md", [{"name": name, "score": 2}])
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(path.read_text())
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    texts = ["".join(part.content for part in cell) for cell in cells]
    assert texts == ["name", "score", " ".join(name.split()), "2"]


def test_one_table_goes_to_three_files(tmp_path):
    rows = [
        {"Name": r"[a]_b & 5% \input{x}", "Change, %": Formatted("-4.7 ± 1.7")},
        {"Name": "plain", "Steps": 12000},
    ]
    write_table(tmp_path / "v1.2", rows)
    assert (tmp_path / "v1.2.tex").read_text().splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"Name & Change, \% & Steps \\",
        r"\midrule",
        r"{[}a{]}\_b \& 5\% \textbackslash{}input\{x\} & $-$4.7 $\pm$ 1.7 &  \\",
        r"plain &  & 12000 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    assert ",-4.7 ± 1.7," in (tmp_path / "v1.2.csv").read_text()
    assert "| --- | --: | --: |" in (tmp_path / "v1.2.md").read_text()


def test_numbers_come_back_exactly(tmp_path):
    rows = [{"steps": 1, "success": 1 / 3}, {"steps": 2, "test": -0.1}]
    write_csv(tmp_path / "t.csv", rows)
    assert read_numbers(tmp_path / "t.csv") == rows


@pytest.mark.slow
def test_a_figure_is_saved_twice_with_any_name(tmp_path):
    pytest.importorskip("matplotlib")
    figure = new_figure(2, 2)
    axes = figure.subplots()
    axes.plot([0, 1], label=plain(r"_a $\nonsense{$"))
    assert len(axes.legend().texts) == 1
    save_figure(figure, tmp_path / "f.png")
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")
    assert not re.search(b"/Type3", (tmp_path / "f.pdf").read_bytes())
