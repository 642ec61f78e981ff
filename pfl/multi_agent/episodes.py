"""The running episodes of many shared lakes."""

from dataclasses import replace
from typing import Any

import numpy as np

from pfl.core.model.grid import Array
from pfl.core.model.scene import Scene
from pfl.core.model.view import Company, View
from pfl.core.play.step import Step, extend_trails
from pfl.core.world import World
from pfl.game.rules import Rules
from pfl.game.transition import Game, Outcome, joint_step
from pfl.vector.batch import ALL, Group
from pfl.vector.episodes import Episodes


class SharedEpisodes(Episodes):
    def __init__(self, world: World, count: int, render_mode: str | None, rules: Rules) -> None:
        super().__init__(world, count, render_mode, 1 if rules.share_fog else rules.agents)
        self.rules = rules
        self.playing, self.won = np.ones(self.state.shape, bool), np.zeros(self.state.shape, bool)
        self.claimed = np.zeros((count, world.tiles), bool) if rules.consuming else None
        self._viewers = np.divmod(np.arange(self.state.size), rules.agents)

    def move(self, actions: Array) -> tuple[Array, Array, Array]:
        """Returns the rewards, who has just finished, and the envs that are out of time."""
        moved = Outcome(*self.lakes.gather(lambda group: self._outcome(group, actions)))
        if self.trail is not None:
            self._extend_trails(moved)
        if self.claimed is not None and moved.wins.any():
            self.claimed[moved.wins.nonzero()[0], moved.state[moved.wins] % self._area] = True
        canonical = moved.action
        if self.last_actions is not None:
            canonical = np.where(self.playing, canonical, self.last_actions)
        if self.lakes.world.stack.reads_last_step:
            actions = np.where(self.playing, actions, self.last_step[0])
        self.state, self.playing = moved.state, self.playing & ~moved.ends
        self.won |= moved.wins
        return moved.reward, moved.ends, self.tick(actions, canonical, moved.reward)

    def begin(self, envs: Array) -> None:
        super().begin(envs)
        self.playing[envs], self.won[envs] = True, False
        if self.claimed is not None:
            self.claimed[envs] = False

    def starts(self, envs: Array) -> Array:
        """Spreads the agents over the starts as evenly as possible, favouring no id."""
        lakes, rows = self.lakes.prefetcher.lakes, self.lakes.rows.take(envs)
        starts, counts = lakes.starts[rows], lakes.start_counts[rows, None]
        if starts.shape[1] == 1:
            return starts
        padding = np.arange(starts.shape[1]) >= counts
        shuffled = (self.generator.random(starts.shape) + padding).argsort(axis=1)
        turns = self.generator.random((len(envs), self.rules.agents)).argsort(axis=1) % counts
        return np.take_along_axis(starts, np.take_along_axis(shuffled, turns, axis=1), axis=1)

    def view(self, group: Group, viewers: Any = ALL) -> View:
        """`viewers` are places among the (env, agent) slots of the group."""
        state, trail = self.state[group.envs], None
        envs, agents = (numbers[: state.size][viewers] for numbers in self._viewers)
        if self.trail is not None:
            trail = self.trail[group.envs][envs, 0 if self.rules.share_fog else agents]
        company = Company(
            state if group.world.modes == 1 else state % self._area,
            self.playing[group.envs],
            None if self.claimed is None else self.claimed[group.envs],
            envs,
            agents,
        )
        rows = self.lakes.rows[group.envs].take(envs)
        return View(group.lakes.tables, rows, state.ravel()[viewers], trail, company)

    def observe_slots(self, slots: Array) -> Array:
        """(slot, ...) observations, for some places among all (env, agent) slots."""
        stack = self.lakes.world.stack
        if self.lakes.older or self.render_mode == "human" or not stack.observes:
            return self.observe()[np.divmod(slots, self.rules.agents)]
        view = self.view(next(self.lakes.groups())[0], slots)
        if stack.reads_last_step:
            view.last_action, view.last_reward = (last.take(slots) for last in self.last_step)
        return stack.observe(view)

    def scene(self, env: int) -> Scene:
        claimed = [] if self.claimed is None else np.flatnonzero(self.claimed[env]).tolist()
        return with_claimed_goals(super().scene(env), claimed)

    @property
    def _area(self) -> int:
        return self.lakes.world.tiles

    def _outcome(self, group: Group, actions: Array) -> Outcome:
        def tie_break(envs: Array, rivals: Array) -> Array:
            return (self.generator.random(len(rivals)) * rivals).astype(np.intp)

        envs = group.envs
        claimed = None if self.claimed is None else self.claimed[envs]
        game, rows = Game(self.state[envs], self.playing[envs], claimed), self.lakes.rows[envs]
        luck = self.luck(group)
        return joint_step(self.rules, group.lakes, rows, game, actions[envs], luck, tie_break)

    def _extend_trails(self, moved: Outcome) -> None:
        assert self.trail is not None
        movers = np.flatnonzero(self.playing & ~moved.blocked)
        rows = movers // self.rules.agents if self.rules.share_fog else movers
        went = Step(*(a.ravel() for a in (*moved[:2], moved.state, moved.reward, moved.ends)))
        trails, shape = self.trail.reshape(-1, self._area), self.lakes.world.shape
        extend_trails(trails, rows, shape, self.state.take(movers), went, movers)


def with_claimed_goals(scene: Scene, claimed: list[int]) -> Scene:
    if not claimed:
        return scene
    low, high = scene.goal_range
    values = {**scene.goal_values, **dict.fromkeys(claimed, 0.0)}
    return replace(scene, goal_values=values, goal_range=(min(low, 0.0), max(high, 0.0)))
