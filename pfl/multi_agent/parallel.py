"""The shared lake, in PettingZoo's parallel form."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from pettingzoo import ParallelEnv

from pfl.core import checks
from pfl.core.env import LakeEnv
from pfl.core.grid import GOAL, START, Array
from pfl.core.lake import Lake
from pfl.core.lift import lift
from pfl.core.limits import MAX_AGENTS
from pfl.core.scalar import ScalarTables
from pfl.core.scene import RENDER_MODES, Scene, Screen
from pfl.core.schedule import RESET_OPTIONS
from pfl.core.view import STOOD, TOUCHED, View
from pfl.multi_agent.collisions import blocked_agents, start_positions
from pfl.multi_agent.payoffs import REWARD_MODES, consume_goals, shared_out
from pfl.multi_agent.state import state_space, state_vector
from pfl.oracle import Expert
from pfl.preset import ProceduralFrozenLakeEnv

PerAgent = dict[str, Any]


class SharedLake(ParallelEnv):
    """Agents `agent_0`, `agent_1`, ... move simultaneously on one lake.

    Args:
        n_agents: From 1 to 256.
        max_cycles: The time limit, unless the stack's own is shorter.
        stack: A hand-built single-agent stack, in place of the preset's arguments.
        collisions: "block" keeps agents from sharing or swapping tiles, starts and terminal tiles
            aside; "none" lets them pass through each other.
        goals: "shared" pays everyone who arrives; "consumed" pays the first arrival only.
        rewards: "individual", "team" (all get the mean) or "zero_sum" (own less the others' mean).
        finished: "leave", or "park" to stay listed with `info["finished"]` until all are done.
            By default, agents leave under individual rewards and park under the others.
        share_fog: Whether each agent knows what any of them has seen.
        **settings: The preset's arguments. Without a `map_seed`, the first reset's seed is used.
    """

    metadata = {**LakeEnv.metadata, "name": "shared_lake_v0", "is_parallelizable": True}

    def __init__(
        self,
        n_agents: int = 2,
        max_cycles: int = 200,
        *,
        stack: gym.Env[Any, Any] | None = None,
        collisions: str = "block",
        goals: str = "shared",
        rewards: str = "individual",
        finished: str | None = None,
        share_fog: bool = False,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        count = checks.integer("n_agents", n_agents, 1, MAX_AGENTS)
        self._blocking = checks.choice("collisions", collisions, ("block", "none")) == "block"
        self._consuming = checks.choice("goals", goals, ("shared", "consumed")) == "consumed"
        self._reward_mode = checks.choice("rewards", rewards, REWARD_MODES)
        if rewards == "zero_sum" and count < 2:
            checks.refuse("n_agents", n_agents, "at least 2 with rewards='zero_sum'")
        finished = checks.choice("finished", finished, (None, "leave", "park"))
        self._parking = finished == "park" if finished else rewards != "individual"
        if stack is not None and settings:
            raise ValueError(
                f"give either stack or the preset's arguments, got {list(settings)} too"
            )
        template, limit = lift(ProceduralFrozenLakeEnv(**settings) if stack is None else stack)
        max_cycles = checks.integer("max_cycles", max_cycles, 1)
        self.max_cycles = min(max_cycles, limit or max_cycles)
        modes = (None, *RENDER_MODES)
        self.render_mode = checks.choice("render_mode", render_mode, modes) or template.render_mode

        self._catalogue = catalogue = template._catalogue
        self._trail_rows = 1 if checks.flag("share_fog", share_fog) else count
        self._take_core(template, template.map_seed)
        self._seed_is_open = stack is None and settings.get("map_seed") is None
        space = catalogue.space(shared=True)
        catalogue.check_room(count, "n_agents", space)
        self.possible_agents = [f"agent_{number}" for number in range(count)]
        self.agents: list[str] = []
        self.observation_spaces = dict.fromkeys(self.possible_agents, space)
        self.action_spaces = {agent: gym.spaces.Discrete(4) for agent in self.possible_agents}

        self._screen = Screen(self.render_mode)
        self._listed: list[int] = []  # the numbers of `agents`
        self._positions: list[int] = []
        self._done: list[bool] = []
        self._last_actions: list[int | None] = []
        self._claimed: set[int] = set()
        self._cycle = 0

    def observation_space(self, agent: str) -> gym.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gym.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[PerAgent, PerAgent]:
        if unknown := [key for key in options or () if key not in RESET_OPTIONS]:
            # PettingZoo's own tests pass one, so it cannot be an error here.
            warnings.warn(
                checks.unknown_name("reset option", unknown[0], RESET_OPTIONS), stacklevel=2
            )
        if self._seed_is_open and seed is not None:
            self._take_core(self._core, checks.integer("seed", seed))
        self._seed_is_open = False
        core, count = self._core, len(self.possible_agents)
        tables = core._begin_episode(
            seed, {k: v for k, v in (options or {}).items() if k not in unknown}
        )
        self._positions = start_positions(tables.all_starts(core._row), count, self._uniform)
        self._done, self._last_actions = [False] * count, [None] * count
        self._listed, self.agents = list(range(count)), self.possible_agents.copy()
        self._claimed, self._cycle = set(), 0
        if (trail := core._trail) is not None:
            for agent, state in enumerate(self._positions):
                trail[agent % self._trail_rows * tables.states + state] = STOOD
        return self._report(tables)

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]:
        chosen = self._checked(actions)
        tables, names, listed, done = self._tables(), self.agents, self._listed, self._done
        earned = self._move(tables, chosen)
        self._cycle += 1
        out_of_time = self._cycle >= self.max_cycles
        over = out_of_time or all(done)

        paid = shared_out([earned.get(agent, 0.0) for agent in listed], self._reward_mode)
        released = over or not self._parking
        terminations = {name: released and done[a] for name, a in zip(names, listed, strict=True)}
        truncations = dict.fromkeys(names, False)
        if out_of_time:
            truncations.update({self.possible_agents[agent]: True for agent in earned})
        observations, infos = self._report(tables)
        if released:
            self._listed = [] if over else [agent for agent in listed if not done[agent]]
            self.agents = [self.possible_agents[agent] for agent in self._listed]
        return observations, dict(zip(names, paid, strict=True)), terminations, truncations, infos

    def state(self) -> Array:
        """A float32 vector with no fog: a one-hot plane per letter of the stack, the values of the
        unclaimed goals, (row, col, finished) per agent, and the share of the time that is spent."""
        view, letters = self._view([0]), self._catalogue.stack.letters
        return state_vector(
            view, letters, self._positions, self._done, self._cycle / self.max_cycles
        )

    @cached_property
    def state_space(self) -> gym.spaces.Box:
        return state_space(self._catalogue, len(self.possible_agents))

    def scene(self) -> Scene:
        """What a picture shows: fog covers what no agent has seen, and claimed goals pay 0."""
        hidden: Any = self._catalogue.stack.hidden(self._view(list(range(len(self._positions)))))
        agents = tuple(zip(self._positions, self._last_actions, strict=True))
        scene = self.lake.scene(agents, None if hidden is None else hidden.all(axis=0))
        if not self._claimed:
            return scene
        low, high = scene.goal_range
        values = {**scene.goal_values, **dict.fromkeys(self._claimed, 0.0)}
        return replace(scene, goal_values=values, goal_range=(min(low, 0.0), max(high, 0.0)))

    def render(self) -> Any:
        return self._screen.show(self.scene)

    def close(self) -> None:
        self._screen.close()

    def expert_actions(self) -> dict[str, int]:
        """Each listed agent's optimal action if it were alone: a baseline, not an equilibrium."""
        states = (self._positions[agent] for agent in self._listed)
        return dict(zip(self.agents, map(self._expert._action_at, states), strict=True))

    @property
    def positions(self) -> dict[str, int]:
        """Every agent's canonical state, finished or not."""
        return dict(zip(self.possible_agents, self._positions, strict=False))

    @property
    def lake(self) -> Lake:
        self._seed_is_open = False
        return self._core.lake

    @property
    def map_seed(self) -> int:
        self._seed_is_open = False  # it has been read, so it must stay
        return self._core.map_seed

    @property
    def map_index(self) -> int:
        return self._core.map_index

    def _take_core(self, template: LakeEnv, map_seed: int) -> None:
        self._core = template._twin(map_seed)
        self._core._trail_rows = self._trail_rows
        self._expert = Expert(self._core)

    def _tables(self) -> ScalarTables:
        return self._core._playing or self._core._resume()

    def _tile_at(self, state: int) -> int:
        return self._tables().tiles[self._core._origin + state]

    def _uniform(self) -> float:
        core = self._core
        return core._uniforms.pop() if core._uniforms else core._draw_ahead()

    def _checked(self, actions: Mapping[str, Any]) -> list[int]:
        if not self.agents:
            raise gym.error.ResetNeeded("no agent is playing; call reset() before step()")
        if not isinstance(actions, Mapping):
            checks.refuse("actions", actions, "a dict from agent names to actions")
        if missing := [name for name in self.agents if name not in actions]:
            raise ValueError(f"no action for {missing[0]}; every agent in env.agents needs one")
        if len(actions) > len(self.agents):
            extra = next(name for name in actions if name not in self.agents)
            raise ValueError(f"got an action for {extra!r}, which is not in env.agents")
        return [checks.action(actions[name], f"the action of {name}") for name in self.agents]

    def _move(self, tables: ScalarTables, actions: list[int]) -> dict[int, float]:
        """Moves the agents that are still playing, and returns what each of them earned."""
        core, positions, done = self._core, self._positions, self._done
        origin, trail, tiles, terminal = core._origin, core._trail, tables.tiles, tables.terminal
        moves, targets = {}, {}
        for agent, action in zip(self._listed, actions, strict=True):
            if not done[agent]:
                if tables.action is not None:
                    action = tables.action[4 * core._row + action]
                self._last_actions[agent], state = action, positions[agent]
                moves[agent] = 4 * state + tables.direction(origin + state, action, self._uniform())
                targets[agent] = tables.next_state[4 * origin + moves[agent]]

        def holds_many(state: int) -> bool:
            return terminal[origin + state] or tiles[origin + state] == START

        if self._blocking and len(targets) > 1:
            for agent in blocked_agents(positions, targets, holds_many, self._uniform):
                targets[agent] = positions[agent]
                del moves[agent]
        if trail is not None:
            for agent, move in moves.items():
                first = agent % self._trail_rows * tables.states
                trail[first + tables.ahead[move]] |= TOUCHED
                trail[first + targets[agent]] = STOOD
        earned = {}
        for agent, state in targets.items():
            positions[agent], done[agent] = state, terminal[origin + state]
            earned[agent] = tables.reward[origin + state]
        if self._consuming:
            arrivals = {a: state for a, state in targets.items() if tiles[origin + state] == GOAL}
            consume_goals(earned, arrivals, self._claimed)
        return earned

    def _report(self, tables: ScalarTables) -> tuple[PerAgent, PerAgent]:
        """The listed agents' observations and infos."""
        stack, core, listed = self._catalogue.stack, self._core, self._listed
        states = [self._positions[agent] for agent in listed]
        if stack.observer is not None:
            seen = stack.observe(self._view(listed))
        elif tables.observation is not None:
            seen = np.array([tables.observation[core._origin + s] for s in states], np.int64)
        else:
            seen = np.array(states, np.int64)
        infos = [stack.lake_info(core.lake) if stack.lake_informers else {} for _ in listed]
        for name, table in tables.infos:
            for info, state in zip(infos, states, strict=True):
                info[name] = table[core._origin + state].copy()
        if self._parking:
            for info, agent in zip(infos, listed, strict=True):
                info["finished"] = self._done[agent]
        if self.render_mode == "human":
            self.render()
        return dict(zip(self.agents, seen, strict=True)), dict(zip(self.agents, infos, strict=True))

    def _view(self, agents: list[int]) -> View:
        tables, core, watchers = self._tables(), self._core, np.array(agents)
        positions, playing = np.array(self._positions), ~np.array(self._done)
        crowd = np.bincount(positions[playing], minlength=tables.states)
        states, others = positions[watchers], np.tile(crowd > 0, (len(agents), 1))
        others[np.arange(len(agents)), states] = crowd[states] > playing[watchers]
        unclaimed = np.ones(tables.states, bool)
        unclaimed[list(self._claimed)] = False
        trail = None
        if core._trail is not None:
            trails = np.frombuffer(core._trail, np.uint8).reshape(self._trail_rows, -1)
            trail = trails[watchers % self._trail_rows]
        rows = np.full(len(agents), core._row)
        return View(tables.block.tables, rows, states, trail, unclaimed, others)
