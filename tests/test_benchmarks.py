"""The benchmarks' bookkeeping. Nothing here is timed."""

import inspect
import json

from benchmarks import cases, peers, run
from benchmarks.rows import RATIOS, SCALES, Ratio, case


def test_every_row_calls_a_real_measurement():
    used = [side for row in RATIOS for side in (row.ours, row.theirs)]
    for module, name, arguments, _ in used + [one for row in SCALES for one in row.cases]:
        function = getattr({"cases": cases, "peers": peers}[module], name)
        inspect.signature(function).bind(**json.loads(arguments))


def test_writing_changes_only_the_rows_that_were_measured():
    old = ["| a | 1 | x | 1 | 1× |", "| a | 1 | y | 1 | 1× |", "| gone | 1 | x | 1 | 1× |"]
    new = ["| b | 2 | x | 1 | 2× |", "| a | 3 | y | 1 | 3× |"]

    def page(rows):
        return "\n".join(["Before", "", run.SPEED, *rows, "", "After", ""])

    order = [("a", "x"), ("unmeasured", "x"), ("a", "y"), ("b", "x")]
    assert run.updated(page(old), run.SPEED, new, order) == page([old[0], new[1], new[0]])


def test_the_page_holds_only_rows_that_can_be_measured_again():
    page = run.PAGE.read_text("utf-8")
    assert run.updated(page, run.SPEED, [], [(row.label, row.peer) for row in RATIOS]) == page
    assert run.updated(page, run.SCALE, [], [(row.label,) for row in SCALES]) == page


def test_a_missing_peer_is_not_measured_as_ourselves(monkeypatch, capsys):
    monkeypatch.setattr(run, "failed", set())
    absent = case("single", package="pfl")._replace(folder="absent")
    assert run.ratio_lines([Ratio("label", absent, "peer", absent)], laps=1) == []
    assert "absent is missing" in capsys.readouterr().err
