"""A study's summary as people read it, in a terminal or a paper."""

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any

from pfl._io.tables import Formatted, Rows

Row = Mapping[str, Any]
_MINOR = ("IQM of return", "Train return", "Regret", "Change in regret")


def presented(summary: Rows) -> dict[str, list[dict[str, Any]]]:
    """A table for success, one for the return and one for the rest, less their empty columns."""
    parts = {"success": _success, "return": _return, "more": _more}
    tables = {}
    for name, cells in parts.items():
        rows = [{"Variant": row["variant"], **cells(row, row is not summary[0])} for row in summary]
        columns = [column for column in rows[0] if any(row[column] for row in rows)]
        if len(columns) > 1:
            tables[name] = [{column: row[column] for column in columns} for row in rows]
    return tables


def for_a_paper(summary: Rows) -> list[dict[str, Any]]:
    """One table, without the minor columns, or a return that only repeats the success."""
    tables = presented(summary)
    if all(abs(row["return"] - row["success"]) < 1e-9 for row in summary):
        del tables["return"]
    if any(map(_note, summary)):
        tables["notes"] = [{"Scores": _note(row)} for row in summary]
    rows = (reduce(operator.or_, parts) for parts in zip(*tables.values(), strict=True))
    return [{column: row[column] for column in row if column not in _MINOR} for row in rows]


def name_of_best(scores: Rows) -> str:
    """What is true of each one's `best_success`."""
    is_possible = all(score.get("best_name") == "best possible" for score in scores)
    return "best possible" if is_possible else "best with full knowledge"


def _success(row: Row, compared: bool) -> dict[str, Any]:
    return {
        "Success, %": _number(row["success"], row["success_margin"], percent=True),
        "Change, points": _change(row, "", percent=True) if compared else None,
        "IQM, %": _iqm(row, "success_iqm", percent=True),
        "Train, %": _number(row.get("train_success"), percent=True),
        "Random, %": _number(row["random_success"], percent=True),
        "Best, %": _number(row["best_success"], percent=True),
    }


def _return(row: Row, compared: bool) -> dict[str, Any]:
    return {
        "Return": _number(row["return"], row["return_margin"]),
        "Change in return": _change(row, "return_") if compared else None,
        "IQM of return": _iqm(row, "return_iqm"),
        "Train return": _number(row.get("train_returns")),
        "Best return": _number(row["best_return"]),
    }


def _more(row: Row, compared: bool) -> dict[str, Any]:
    return {
        "Regret": _number(row["regret"]),
        "Change in regret": _change(row, "regret_") if compared else None,
        "Ceiling": _number(row.get("ceiling")),
        "Return on its lakes": _number(row.get("ceiling_policy_returns")),
        "Exact return": _number(row.get("exact_returns")),
        "Team optimum": _number(row.get("team_optimum")),
        "Exploitability": _number(row.get("exploitability")),
    }


def _note(row: Row) -> str:
    notes = {"sampled": row["method"] != "exact", "not held out": row["held_out"] is False}
    return ", ".join(note for note, applies in notes.items() if applies)


def _change(row: Row, prefix: str, percent: bool = False) -> Formatted | None:
    mean, high = row[f"{prefix}difference"], row[f"{prefix}high"]
    return _number(mean, None if high is None else high - mean, percent, "+")


def _iqm(row: Row, name: str, percent: bool = False) -> Formatted | None:
    mean, low, high = (_number(row[name + end], percent=percent) for end in ("", "_low", "_high"))
    return mean and Formatted(f"{mean} ({low} to {high})")


def _number(
    value: float | None, margin: float | None = None, percent: bool = False, sign: str = ""
) -> Formatted | None:
    if value is None:
        return None
    scale, form = (100, "z.1f") if percent else (1, "z.3f")
    interval = "" if margin is None else f" ± {scale * margin:{form}}"
    return Formatted(f"{scale * value:{sign}{form}}{interval}")
