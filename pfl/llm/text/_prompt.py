"""The words around the picture. The rules beyond the core's come from the layers themselves."""

from collections.abc import Iterator

from pfl.core.model.grid import DOWN, HIDDEN, LEFT, RIGHT, UP
from pfl.core.model.lake import Lake
from pfl.core.model.scene import Scene
from pfl.llm.text._picture import RESERVED, VIEWS, symbol
from pfl.llm.text._replies import format_reply

STUCK_NOTE = "Your last move left you where you were."
ENDINGS = {
    "success": "You reached a goal.",
    "hole": "You fell in.",
    "ended": "The game ended there, without a win.",
    "max_steps_reached": "You ran out of turns.",
}

# One worked example per direction, so that imitating them favours none.
EXAMPLES = (
    (("P_G", "O__", "___"), RIGHT),
    (("_PO", "___", "OG_"), DOWN),
    (("__O", "G_P", "_O_"), LEFT),
    (("G__", "_O_", "P__"), UP),
)


def system_prompt(
    lake: Lake,
    scene: Scene,
    *,
    view: str,
    reply_format: str,
    moves: int,
    format_penalty: float,
    attempts: int,
) -> str:
    paragraphs = (
        ["You are crossing a frozen lake. Reach a goal before your turns run out."],
        [*_legend(lake, view), *_layout(view)],
        [*_goal_pay(scene), *lake.rules(), *_trial_rule(attempts)],
        _how_to_reply(reply_format, moves, format_penalty),
    )
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def attempt_note(number: int, attempts: int) -> str:
    return f"Attempt {number} of {attempts} begins."


def fault_note(cut_off: bool, reply_format: str) -> str:
    if cut_off:
        return "Your last reply was cut off, so you did not move. Keep it shorter."
    example = format_reply([UP], reply_format)
    return f"Your last reply was invalid, so you did not move. Reply in this form: {example}"


def example_turns(count: int, view: str, turns_left: int | None) -> Iterator[tuple[str, int]]:
    """Each worked example's text, and its right move."""
    for rows, move in EXAMPLES[:count]:
        lines = [draw([list(row) for row in rows]) for draw in VIEWS[view]]
        lines += [f"Turns left: {turns_left}"] if turns_left else []
        yield "\n".join(["Example:", *lines]), move


def visible_goal_pay(scene: Scene) -> list[str]:
    """What the goals in sight pay, if there is anything to choose between."""
    if len(set(scene.goal_values.values())) == 1:
        return []
    return [
        f"The goal at {divmod(state, scene.shape[1])} pays {value:.3g}."
        for state, value in scene.goal_values.items()
        if scene.tiles[state] != HIDDEN
    ]


def _legend(lake: Lake, view: str) -> list[str]:
    letters = set(lake.tables.tiles.tobytes().decode())  # of every mode
    lines = ["P is you. _ is ice, safe to walk on. G is a goal: reaching it ends the game."]
    if view == "none":
        lines = ["You see the lake from above. Ice is safe to walk on. A goal ends the game."]
    if "H" in letters:
        subject = "Dark water" if view == "none" else symbol("H")
        lines.append(f"{subject} is a hole: falling in ends the game, and you lose.")
    if "T" in letters:
        lines.append("Trees block your way." if view == "none" else "T is a tree: it blocks you.")
    for letter in sorted(letters.intersection(RESERVED)):
        lines.append(f"{symbol(letter)} is the tile that the rules below call {letter}.")
    return lines


def _layout(view: str) -> list[str]:
    lines = ["A move takes you one tile. Moving off the edge leaves you where you are."]
    if view in ("coordinates", "both"):
        lines.append(
            "Positions are (row, column), with (0, 0) at the top left. Down adds 1 to the row, "
            "and Right adds 1 to the column. Tiles that are not listed are ice."
        )
    return lines


def _goal_pay(scene: Scene) -> list[str]:
    values = sorted(scene.goal_values.values())
    if not values or (not any(values) and any(scene.goal_range)):
        return []  # A layer pays for goals in its own way, and says how.
    if values[0] == values[-1]:
        return [f"Reaching a goal pays {values[0]:.3g}."]
    lines = ["Goals pay different amounts.", *visible_goal_pay(scene)]
    if hidden := sorted(v for s, v in scene.goal_values.items() if scene.tiles[s] == HIDDEN):
        lines.append(f"Goals out of sight pay {', '.join(f'{v:.3g}' for v in hidden)}.")
    return [" ".join([*lines, "Positions are (row, column), with (0, 0) at the top left."])]


def _trial_rule(attempts: int) -> list[str]:
    if attempts == 1:
        return []
    return [
        f"You have {attempts} attempts at this lake, and each win counts. When one game ends, the "
        "next begins at once, with all its turns. The lake and its rules stay the same, so use "
        "what you have learned."
    ]


def _how_to_reply(reply_format: str, moves: int, format_penalty: float) -> list[str]:
    what = "one move" if moves == 1 else f"up to {moves} moves, separated by commas"
    example = format_reply([UP, LEFT][:moves], reply_format)
    how = f"You may think first. End your reply with your choice, written like this: {example}"
    if reply_format == "word":
        how = "Reply with your choice and nothing else."
    if reply_format == "tool":
        what = "one move" if moves == 1 else f"up to {moves} moves"
        how = "You may think first. Then call the move tool once, with your choice."
    cost = f"a turn and {format_penalty:g} in reward" if format_penalty else "a turn"
    return [
        f"The moves are Up, Down, Left and Right. Each turn, choose {what}.",
        f"A reply in the wrong form costs {cost}.",
        how,
    ]
