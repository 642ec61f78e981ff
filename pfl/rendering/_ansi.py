"""A scene as coloured letters."""

from pfl.core.model.grid import ACTION_NAMES
from pfl.core.model.scene import Look, Scene
from pfl.rendering._art import LOOKS, agent_color


def to_ansi(scene: Scene) -> str:
    """The last action on the first line, then one coloured letter per tile."""
    letters = scene.tiles.tobytes().decode()
    looks = {**LOOKS, **scene.looks}
    styled = {
        letter: "\x1b[38;2;{};{};{}m{}\x1b[0m".format(*looks.get(letter, Look()).color, letter)
        for letter in set(letters)
    }
    cells = [styled[letter] for letter in letters]
    for agent, (state, _) in enumerate(scene.agents):
        # The first agent gets FrozenLake-v1's red, which programs search for.
        background = "48;2;{};{};{}".format(*agent_color(agent)) if agent else "41"
        cells[state] = f"\x1b[{background}m{letters[state]}\x1b[0m"
    actions = "".join(f"  ({ACTION_NAMES[a]})" for _, a in scene.agents if a is not None)
    width = scene.shape[1]
    rows = ("".join(cells[first : first + width]) for first in range(0, len(cells), width))
    return "\n".join([actions, *rows]) + "\n"


class AnsiViewer:
    show = staticmethod(to_ansi)

    def close(self) -> None:
        pass
