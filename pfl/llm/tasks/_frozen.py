"""The suite's test tasks, as they ship with the package."""

import json
from functools import cache
from importlib import resources
from typing import Any

SUITE_VERSION = 1


@cache
def frozen_rows() -> dict[str, dict[str, Any]]:
    """By `task_id`, such as "v1-detour-0"."""
    file = resources.files("pfl.llm.tasks").joinpath(f"suite_v{SUITE_VERSION}.jsonl")
    rows = map(json.loads, file.read_text(encoding="utf-8").splitlines())
    return {row["task_id"]: row | {"board": row["board"].split("/")} for row in rows}
