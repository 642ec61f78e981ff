"""A single HTML page that replays an evaluation."""

import html
import json
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from typing import Any

from pfl.core.grid import ACTION_NAMES
from pfl.llm._summary import headline


def report_parts(
    agent: str, summary: Mapping[str, Any], episodes: Iterable[Mapping[str, Any]]
) -> Iterator[str]:
    """The page, in pieces, so that the episodes need never be in memory together."""
    template = resources.files("pfl.llm").joinpath("report.html").read_text(encoding="utf-8")
    head, tail = template.split("<!-- DATA -->")
    yield head
    run = {"agent": agent, "figures": headline(summary), "directions": ACTION_NAMES}
    yield _data_block(run, {"id": "run"})
    for episode in episodes:
        attributes = {
            "class": "episode",
            "data-task": episode["task_index"],
            "data-sample": episode["sample"],
            "data-outcome": episode["terminate_reason"],
        }
        yield _data_block(episode, attributes)
    yield tail


def _data_block(value: Mapping[str, Any], attributes: Mapping[str, object]) -> str:
    written = " ".join(f'{name}="{html.escape(str(text))}"' for name, text in attributes.items())
    # Without a "<", no reply can close the element or open a comment.
    data = json.dumps(value).replace("<", "\\u003c")
    return f'<script type="application/json" {written}>{data}</script>\n'
