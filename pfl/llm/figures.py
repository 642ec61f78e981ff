"""Summaries as tables of text, for the terminal and the reports. Internal."""

import json
from collections.abc import Mapping
from typing import Any

from pfl.llm.tasks._walkers import WALKERS

Summary = Mapping[str, Any]
Table = list[list[str]]  # The first row is the header.

_YARDSTICKS = ["random", "blind walker", "one-tile walker", "best_success"]


def scores(*runs: tuple[str, Summary]) -> Table:
    """A column for each named run."""
    columns = [_scores(summary) for _, summary in runs]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, "n/a") for column in columns)] for name in names]
    return [["", *(name for name, _ in runs)], *rows]


def outcomes(*runs: tuple[str, Summary]) -> Table:
    """How episodes ended and what replies came to, leaving out what never happened."""
    columns = [
        {f"episodes: {reason}": n for reason, n in summary["terminate_reasons"].items()}
        | {f"replies: {kind}": n for kind, n in summary["replies"].items()}
        | {"replies with several answers": summary["several_answers"]}
        for _, summary in runs
    ]
    names = [name for name in columns[0] if any(column[name] for column in columns)]
    rows = [[name, *(f"{column[name]:,}" for column in columns)] for name in names]
    return [["", *(name for name, _ in runs)], *rows]


def breakdown(by: str, *runs: tuple[str, Summary]) -> Table:
    """Success by "size" or by "path_length". The counts and the baselines are the first run's."""
    groups = [summary[f"by_{by}"] for _, summary in runs]
    rows = [
        [
            key,
            f"{part['episodes']:,}",
            *(percent(group.get(key, {}).get("success_rate")) for group in groups),
            *_yardsticks(part),
        ]
        for key, part in groups[0].items()
    ]
    header = [by.replace("_", " "), "episodes", *(name for name, _ in runs)]
    return [[*header, "random", "blind", "one-tile", "best"], *rows]


def settings(*runs: tuple[str, Mapping[str, Any]]) -> Table:
    columns = [_flat(recorded) for _, recorded in runs]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, "") for column in columns)] for name in names]
    return [["", *(name for name, _ in runs)], *rows]


def verdict(comparison: Summary) -> Table:
    low, high = (f"{100 * bound:+.1f}" for bound in comparison["difference_interval"])
    p_value = comparison["p_value"]
    return [
        ["", "B against A"],
        ["paired episodes", f"{comparison['pairs']:,}, of {comparison['tasks']:,} tasks"],
        ["only A won", f"{comparison['only_a']:,}"],
        ["only B won", f"{comparison['only_b']:,}"],
        ["B minus A", f"{100 * comparison['difference']:+.1f} points ({low} to {high})"],
        ["exact p-value", f"{p_value:.3g}" if p_value > 1e-100 else "below 1e-100"],
    ]


def name_of(recorded: Mapping[str, Any]) -> str:
    return str(recorded["agent"].get("model") or recorded["agent"]["name"])


def percent(rate: float | None) -> str:
    return "n/a" if rate is None else f"{rate:.1%}"


def _scores(summary: Summary) -> dict[str, str]:
    success = percent(summary["success_rate"])
    if summary["success_interval"]:
        success += " ({} to {})".format(*map(percent, summary["success_interval"]))
    tries, tokens = summary["pass_at_k"], summary["tokens_per_episode"] or {}
    return {
        "episodes": f"{summary['episodes']:,}",
        "errors": f"{summary['errors']:,}",
        "success_rate": success,
        **dict(zip(_YARDSTICKS, _yardsticks(summary), strict=True)),
        **{f"pass@{k}": percent(rate) for k, rate in tries.items() if len(tries) > 1},
        "valid_move_rate": percent(summary["valid_move_rate"]),
        "optimal_move_rate": percent(summary["optimal_move_rate"]),
        **{f"{kind} tokens per episode": f"{count:,.0f}" for kind, count in tokens.items()},
    }


def _yardsticks(part: Summary) -> list[str]:
    return [*(percent(part["baselines"][name]) for name in WALKERS), percent(part["best_success"])]


def _flat(recorded: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for name, value in recorded.items():
        if isinstance(value, Mapping):
            flat |= _flat(value, f"{prefix}{name}.")
        elif name != "first_system_prompt" and value != []:  # Each replay shows the prompt.
            flat[prefix + name] = value if isinstance(value, str) else json.dumps(value)
    return flat if prefix else {"reading_rules": "1"} | flat
