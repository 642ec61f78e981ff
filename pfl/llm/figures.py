"""Summaries as tables of text, for the terminal and the reports. Internal."""

import json
from collections.abc import Mapping
from typing import Any

from pfl._io.tables import Formatted
from pfl.llm.tasks._walkers import WALKERS

Summary = Mapping[str, Any]
Table = list[list[str]]  # The first row is the header.

KNOWING = " (full knowledge)"
BELOW = dict(zip(WALKERS, ("random moves", "blind walker", "one-tile walker"), strict=True))
ABOVE = {"ceiling": "Bayes-optimal ceiling", "best_success": f"perfect play{KNOWING}"}
_SPENDING = {"tokens": "{:,.0f}", "seconds": "{:,.1f}", "cost": "{:,.4g}"}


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
    """Success by "tier", "size" or "path_length". Counts and baselines are the first run's."""
    groups = [summary[f"by_{by}"] for _, summary in runs]
    rows = [
        [
            key,
            f"{part['episodes'] + part['errors']:,}",
            *(
                success(group[key], interval=by == "tier") if key in group else "n/a"
                for group in groups
            ),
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
    return [
        ["", "B against A"],
        ["paired episodes", f"{comparison['pairs']:,}, of {comparison['tasks']:,} tasks"],
        ["pairs with an error", f"{comparison['errors']:,}"],
        ["only A won", f"{comparison['only_a']:,}"],
        ["only B won", f"{comparison['only_b']:,}"],
        ["B minus A", _points(comparison)],
        ["exact p-value", _p_value(comparison)],
    ]


def verdict_by_tier(comparison: Summary) -> Table:
    rows = [
        [
            tier,
            *(percent(comparison[side]["by_tier"][tier]["success_rate"]) for side in "ab"),
            _points(part),
            _p_value(part),
        ]
        for tier, part in comparison["by_tier"].items()
    ]
    return [["tier", "A", "B", "B minus A", "exact p-value"], *rows]


def paper_rows(lines: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The lines of `table`, with rates in percent beside their intervals, and no empty column."""

    def cell(line: Mapping[str, Any], column: str) -> str | None:
        value, ends = line[column], [line.get(f"{column}_{end}") for end in ("low", "high")]
        if isinstance(value, str) or (value is None and ends[0] is None):
            return value
        if column in _SPENDING:
            return Formatted(_SPENDING[column].format(value))
        rate, low, high = (share is not None and f"{100 * share:.1f}" for share in (value, *ends))
        if not rate:
            return Formatted(f"{low} to {high}")
        return Formatted(f"{rate} ({low}, {high})" if low else rate)

    columns = [name for name in lines[0] if not name.endswith(("_low", "_high"))]
    filled = [name for name in columns if any(cell(line, name) for line in lines)]
    return [{name: cell(line, name) for name in filled} for line in lines]


def success(part: Summary, interval: bool = True) -> str:
    """While errors remain, no one rate is known: only that of all of them lost, and of all won."""
    if part["errors"]:
        return "{} to {}, left open by errors".format(*map(percent, part["success_range"]))
    if interval and part["success_interval"]:
        return "{} ({} to {})".format(
            *map(percent, (part["success_rate"], *part["success_interval"]))
        )
    return percent(part["success_rate"])


def passes(summary: Summary) -> dict[str, float]:
    """pass@k, once no error leaves it open."""
    return {} if summary["errors"] else summary["pass_at_k"]


def name_of(recorded: Mapping[str, Any]) -> str:
    return str(recorded["agent"].get("model") or recorded["agent"]["name"])


def percent(rate: float | None) -> str:
    return "n/a" if rate is None else f"{rate:.1%}"


def _points(part: Summary) -> str:
    if part["errors"]:
        low, high = part["difference_range"]
        return f"{100 * low:+.1f} to {100 * high:+.1f} points, left open by errors"
    points = (100 * share for share in (part["difference"], *part["difference_interval"]))
    return "{:+.1f} points ({:+.1f} to {:+.1f})".format(*points)


def _p_value(part: Summary) -> str:
    if part["errors"]:
        return "n/a"
    return f"{part['p_value']:.3g}" if part["p_value"] > 1e-100 else "below 1e-100"


def _scores(summary: Summary) -> dict[str, str]:
    knowing = "" if summary["ceiling"] is None else KNOWING  # They are told the permutation.
    yardsticks = (
        "random",
        f"blind walker{knowing}",
        f"one-tile walker{knowing}",
        f"best_success{KNOWING}",
    )
    attempts = [] if summary["errors"] else summary["by_attempt"]
    tries, tokens = passes(summary), summary["tokens_per_episode"] or {}
    return {
        "episodes": f"{summary['episodes']:,}",
        **({"errors": f"{summary['errors']:,}"} if summary["errors"] else {}),
        "success_rate": success(summary),
        **{f"attempt {n}": percent(rate) for n, rate in enumerate(attempts, 1) if attempts[1:]},
        **({} if summary["ceiling"] is None else {ABOVE["ceiling"]: percent(summary["ceiling"])}),
        **dict(zip(yardsticks, _yardsticks(summary), strict=True)),
        **{f"pass@{k}": percent(rate) for k, rate in tries.items() if len(tries) > 1},
        "valid_move_rate": percent(summary["valid_move_rate"]),
        "optimal_move_rate": percent(summary["optimal_move_rate"]),
        **{f"{kind} tokens per episode": f"{count:,.0f}" for kind, count in tokens.items()},
        **({} if summary["cost"] is None else {"cost": f"{summary['cost']:.4g}"}),
    }


def _yardsticks(part: Summary) -> list[str]:
    return [*(percent(part["baselines"][name]) for name in WALKERS), percent(part["best_success"])]


def _flat(recorded: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for name, value in recorded.items():
        if isinstance(value, Mapping):
            flat |= _flat(value, f"{prefix}{name}.")
        elif name != "first_system_prompt" and value not in ([], None):  # replays show the prompt
            flat[prefix + name] = value if isinstance(value, str) else json.dumps(value)
    return flat
