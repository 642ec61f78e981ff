"""Old task rows and evaluations of LLM agents."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from pfl._io import values
from pfl._io.journal import Journal
from pfl._io.migrations._format import CANNOT_GO_ON, UNRECORDED, Format, Record

EVALUATION = Format("pfl-llm-evaluation", 3)
TASK_ROW = Format("pfl-llm-task", 2)

_COLUMNS_SINCE_2 = frozenset(
    ("key_and_door", "coin_count", "coin_reward", "thin_ice_count", "terrain", "fog_radius")
)
_LETTERS_SINCE_2 = re.compile("[KDCB]")

_WITHOUT_A_MODEL = ("expert", "random", "blind_walker", "one_tile_walker")
_TAGS_SINCE_3 = re.compile(
    r"[<\[]/(final|next|action|move|direction|choice|answers)|\[/answer|end_of_box", re.IGNORECASE
)
_SUITE_TASK = re.compile(r"v1-(detour|long|sleigh|key|slippery)-\d+")


def upgraded_row(row: Mapping[str, Any]) -> tuple[Record, list[str]]:
    """The row as today's version means it, and a warning for each column that this takes out."""
    usual = 2 if _LETTERS_SINCE_2.search(str(row.get("board", ""))) else 1
    version = values.to_int("version", row.get("version", usual))
    if version > TASK_ROW.version:
        raise ValueError(f"this row has version {version}; upgrade pfl to read it")
    unread = sorted(_COLUMNS_SINCE_2 & row.keys()) if version < 2 else []
    return {name: value for name, value in row.items() if name not in unread}, [
        f"the column {name!r} is ignored; as a rule it is read from rows with 'version' 2"
        for name in unread
    ]


def with_task_version(row: Record, blueprint: Mapping[str, Any]) -> Record:
    """Under the oldest version that can hold it, so that the same tasks give the same file."""
    own_rate = "success_rate" in blueprint or isinstance(row.get("slippery_success_rate"), list)
    is_new = _COLUMNS_SINCE_2 & row.keys() or _LETTERS_SINCE_2.search("".join(row["board"]))
    return {"version": 2 if own_rate or is_new else 1} | row


@EVALUATION.step_from(2)
def _evaluation_from_2(record: Record, path: Path) -> Record:
    settings = {"trial_episodes": 1, "wrap": UNRECORDED} | record["settings"]
    rules = settings.pop("reading_rules", 1)  # Version 1 had only those, and no name for them.
    record = record | {"settings": settings}
    if settings["agent"]["name"] in _WITHOUT_A_MODEL:
        return record
    if rules == 1:
        return record | {CANNOT_GO_ON: "its replies were read by rules that no longer exist"}
    for row in Journal(path.with_name("episodes.jsonl")):
        if reason := _why_it_might_count_otherwise(row, settings["agent"].get("sampling", {})):
            return record | {CANNOT_GO_ON: reason}
    return record


def _why_it_might_count_otherwise(row: Record, sampling: Mapping[str, Any]) -> str | None:
    if row["version"] > 2 or row["error"]:  # An error is played again.
        return None
    if row["terminate_reason"] == "context_overflow":
        return "its overflows may include failures of the server"
    if row["sample"] and any(sampling.get(name) is not None for name in ("seed", "random_seed")):
        return "its samples shared one seed"
    if any(_TAGS_SINCE_3.search(str(message["content"])) for message in row["messages"][1:]):
        return "its replies hold tags that were not read then"
    prompts = (step["usage"].get("prompt", 0) for step in row["steps"])
    if any(before >= max(1000, after) for before, after in pairwise(prompts)):
        return "prompts that the server cut short were not counted as overflows"
    return None


def upgraded_episodes(stored: Callable[[], Iterator[Record]]) -> Iterator[Record]:
    """An evaluation's rows with today's entries, None where they are not known.

    Each comes once, though two jobs of version 1 could both write it.
    """
    played: set[tuple[int, int]] = set()
    if next(stored(), {}).get("version") == 1:
        played = {_key(row) for row in stored() if not row["error"]}
    seen = set()
    for row in stored():
        if _key(row) not in seen and not (row["error"] and _key(row) in played):
            seen.add(_key(row))
            yield row if row["version"] > 2 else _episode_from_2(row)


def _key(row: Record) -> tuple[int, int]:
    return row["task_index"], row["sample"]


def _episode_from_2(row: Record) -> Record:
    unknown = dict.fromkeys(("hops", "baselines", "ceiling", "cost", "seconds"))
    tier = _SUITE_TASK.fullmatch(row["task_id"])
    steps = [
        {"fault": None if step["actions"] else "unreadable", "several_answers": False}
        | {"finish_reason": None}
        | step
        for step in row["steps"]
    ]
    known: dict[str, Any] = {"usage": {}, "attempts": [row["won"]], "tier": tier and tier[1]}
    return unknown | known | row | {"steps": steps}
