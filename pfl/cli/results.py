"""Prints the scores of runs and studies."""

from collections.abc import Mapping, Sequence
from typing import Any

from pfl import experiments
from pfl.cli.common import console, print_table

Score = Mapping[str, Any]
_RIVALS = {"random play": "random_", "solo expert": "expert_"}


def print_score(score: Score, label: str) -> None:
    """`label` names the policy."""
    players = {label: "", **_RIVALS}
    console.print(f"On {_where(score)} ({score['method']}):")
    for name, prefix in {**players, experiments.name_of_best([score]): "best_"}.items():
        if f"{prefix}success" in score:
            returns = score.get(f"{prefix}returns", score.get(f"{prefix}return"))
            _print_line(name, score[f"{prefix}success"], returns)
    if by_episode := score.get("by_episode"):
        console.print(f"  {label}, by episode: {', '.join(f'{won:.1%}' for won in by_episode)}")
    if lakes := score.get("ceiling_lakes"):
        console.print(f"On {_some(score, lakes)}:")
        console.print(f"  {label:<31} return {score['ceiling_policy_returns']:.3f}")
        console.print(f"  the most any agent could expect return {score['ceiling']:.3f}")
    if reason := score.get("not_held_out_as"):
        console.print(f"This score is not held out, as {reason}.")
    _print_solved(score, players)
    if "train_success" in score:
        console.print(f"On {score['train_lakes']} of the lakes that it was trained on:")
        _print_line(label, score["train_success"], score["train_returns"])


def print_summary(summary: Sequence[Score]) -> None:
    for rows in experiments.presented(summary).values():
        print_table((row.values() for row in rows), *rows[0], justify="right")
        console.print()
    if summary[0]["best_success"] is not None:
        console.print(f"Best: the {experiments.name_of_best(summary)}")
    if any(row.get("ceiling") is not None for row in summary):
        console.print("Ceiling: the most return that any agent could expect, on its first lakes")
    if (seeds := summary[0]["seeds"]) > 1:
        console.print(f"Intervals: 95%, over {seeds} seeds")
    notes = [(row["method"], row) for row in summary]
    notes += [("not held out", row) for row in summary if row["held_out"] is False]
    for note in dict.fromkeys(note for note, _ in notes):
        names = [row["variant"] for own, row in notes if own == note]
        console.print(f"{'All scores' if len(names) == len(summary) else '; '.join(names)}: {note}")
    for score in summary:
        if count := score["unpaired_lakes"]:
            console.print(f"{score['variant']}: {count} of the lakes have other terrain (unpaired)")


def _where(score: Score) -> str:
    if score.get("fixed_map", not score["split"]):
        return "the fixed map"
    return f"{score['lakes']} {'unseen' if score.get('held_out') else 'test'} lakes"


def _some(score: Score, lakes: int) -> str:
    return "the fixed map" if _where(score) == "the fixed map" else f"{lakes} of them"


def _print_line(name: str, success: float, returns: float | None) -> None:
    paid = "" if returns is None else f", return {returns:.3f}"
    console.print(f"  {name:<24} success {success:6.1%}{paid}")


def _print_solved(score: Score, players: Mapping[str, str]) -> None:
    """A shared lake's exact figures."""
    if lakes := score.get("solved_lakes"):
        console.print(f"On {_some(score, lakes)} (exact):")
        for label, prefix in players.items():
            earned, gain = score[f"{prefix}exact_returns"], score[f"{prefix}exploitability"]
            if earned is not None:
                console.print(f"  {label:<14} return {earned:z.3f}, exploitability {gain:.3f}")
        console.print(f"  {'team optimum':<14} return {score['team_optimum']:z.3f}")
    if note := score.get("solved_note"):
        console.print(f"Exact figures: {note}")
