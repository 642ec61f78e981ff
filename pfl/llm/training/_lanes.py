"""Many episodes played side by side, so that a model can answer them in batches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from pfl.llm.tasks._task import Task
from pfl.llm.text._lake import TextLake


@dataclass(eq=False)
class Play:
    """One episode to be played, and once it has been, how it went."""

    task: Task
    seed: int
    rewards: list[float] = field(default_factory=list)
    won: bool = False
    timed_out: bool = False

    def returns(self, discount: float) -> list[float]:
        """For each turn, the discounted reward from there on."""
        backwards = accumulate(reversed(self.rewards), lambda later, now: now + discount * later)
        return list(backwards)[::-1]


# Replies for some of the waiting episodes, at least one. None means "ask me again".
Respond = Callable[[Sequence[tuple[Play, TextLake]]], Sequence[str | None]]


def play_all(
    groups: Sequence[Sequence[Play]], text: Mapping[str, Any], respond: Respond, lanes: int
) -> None:
    """Plays each group, whose episodes share a task, on up to `lanes` envs at once.

    Building an env costs more than playing it, so a lane plays one episode after another.
    """
    waiting = []
    for group in groups:
        for first in range(min(lanes, len(group))):
            waiting.append(_Lane(list(group[first::lanes]), text))
    while waiting:
        replies = respond([(lane.plays[-1], lane.env) for lane in waiting])
        for lane, reply in zip(waiting, replies, strict=True):
            if reply is not None:
                lane.step(reply)
        waiting = [lane for lane in waiting if lane.plays]


class _Lane:
    def __init__(self, plays: list[Play], text: Mapping[str, Any]) -> None:
        self.plays, self._text = plays, text
        self.env = TextLake(plays[-1].task.make_env(), **text)
        self.env.reset(seed=plays[-1].seed)

    def step(self, reply: str) -> None:
        _, reward, terminated, truncated, info = self.env.step(reply)
        play = self.plays[-1]
        play.rewards.append(reward)
        if terminated or truncated:
            play.won, play.timed_out = info["won"], truncated
            self.plays.pop()
            if self.plays:
                if "?" in self.env.first_grid:  # What one episode uncovers stays uncovered.
                    self.env = TextLake(play.task.make_env(), **self._text)
                self.env.reset(seed=self.plays[-1].seed)
