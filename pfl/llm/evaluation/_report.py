"""Single HTML pages that replay one evaluation, or two side by side."""

import html
import json
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from pfl._io.atomic import replacing
from pfl.core.model.grid import ACTION_NAMES
from pfl.llm import figures
from pfl.llm.evaluation._results import Row


def write_report(
    path: Path, settings: Mapping[str, Any], summary: Mapping[str, Any], episodes: Iterable[Row]
) -> None:
    tables = {
        "Scores": figures.scores(("", summary)),
        "By tier": figures.breakdown("tier", ("success", summary)),
        "Outcomes": figures.outcomes(("", summary)),
        "Settings": figures.settings(("", settings)),
        "By path length": figures.breakdown("path_length", ("success", summary)),
    }
    if len(summary["by_size"]) > 1:
        tables["By size"] = figures.breakdown("size", ("success", summary))
    entries = ((row["terminate_reason"], 0, row) for row in episodes)
    write_page(path, [figures.name_of(settings)], tables, entries)


def write_page(
    path: Path,
    players: list[str],
    tables: Mapping[str, figures.Table],
    episodes: Iterable[tuple[str, int, Row]],
) -> None:
    """`episodes` gives (outcome, player's number, row), and need never be in memory together."""
    template = (
        resources.files("pfl.llm.evaluation").joinpath("report.html").read_text(encoding="utf-8")
    )
    head, tail = template.split("<!-- DATA -->")
    run = {"players": players, "tables": tables, "directions": ACTION_NAMES}
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.write(head + _data_block(run, {"id": "run"}))
        for outcome, player, row in episodes:
            attributes = {
                "class": "episode",
                "data-task": row["task_index"],
                "data-sample": row["sample"],
                "data-player": player,
                "data-outcome": outcome,
            }
            file.write(_data_block(row, attributes))
        file.write(tail)


def _data_block(value: Mapping[str, Any], attributes: Mapping[str, object]) -> str:
    written = " ".join(f'{name}="{html.escape(str(text))}"' for name, text in attributes.items())
    # Without a "<", no reply can close the element or open a comment.
    data = json.dumps(value).replace("<", "\\u003c")
    return f'<script type="application/json" {written}>{data}</script>\n'
