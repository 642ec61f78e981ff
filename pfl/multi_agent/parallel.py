"""The shared lake, in PettingZoo's parallel form."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import index
from types import MappingProxyType
from typing import Any

import gymnasium as gym
from pettingzoo import ParallelEnv

from pfl.core import checks
from pfl.core.changes import changed
from pfl.core.env import LakeEnv
from pfl.core.model.grid import Array
from pfl.core.model.lake import Lake
from pfl.core.model.scene import RENDER_MODES, Scene, Screen
from pfl.core.play.options import RESET_OPTIONS
from pfl.core.world import World
from pfl.game.rules import Payoff, Rules
from pfl.multi_agent.agents import Agents
from pfl.multi_agent.arguments import shared_world
from pfl.multi_agent.state import state_space, state_vector
from pfl.oracle import Expert
from pfl.preset import maps_settings

PerAgent = dict[str, Any]
_ACTIONS = frozenset(range(4))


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
            Or a function `(earned, sharing)` of (env, agent) arrays, which returns the rewards.
        finished: "leave", or "park" to stay listed with `info["finished"]` until all are done.
            By default, agents leave under individual rewards and park under the others.
        share_fog: Whether each agent knows what any of them has seen.
        observe_agent: Whether the observation says which agent is looking: see `ObserveAgent`.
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
        rewards: str | Payoff = "individual",
        finished: str | None = None,
        share_fog: bool = False,
        observe_agent: bool = False,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        self.rules = rules = Rules.of(n_agents, collisions, goals, rewards, finished, share_fog)
        world, self.render_mode = shared_world(
            rules, max_cycles, stack, observe_agent, render_mode, settings
        )
        count, self._parking = rules.agents, rules.parking
        self.max_cycles: Any = world.time_limit

        space = world.space()
        world.check_room(count, "n_agents", space)
        self.possible_agents = [f"agent_{number}" for number in range(count)]
        self.agents: list[str] = []
        self.observation_spaces = dict.fromkeys(self.possible_agents, space)
        self.action_spaces = {agent: gym.spaces.Discrete(4) for agent in self.possible_agents}

        self._agents = Agents(world, rules)
        self._seed_is_open = stack is None and world.settings["map_seed"] is None
        self._expert = Expert(LakeEnv(), world.gamma)
        self._listed: list[int] = []  # the numbers of `agents`
        self._cycle, self._takes_empty_step = 0, False

    def observation_space(self, agent: str) -> gym.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gym.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[PerAgent, PerAgent]:
        known = {key: value for key, value in (options or {}).items() if key in RESET_OPTIONS}
        for key in (options or {}).keys() - known.keys():
            # PettingZoo's own tests pass one, so it cannot be an error here.
            warnings.warn(checks.unknown_name("reset option", key, RESET_OPTIONS), stacklevel=2)
        seed = None if seed is None else checks.integer("seed", seed)
        if self._seed_is_open and seed is not None:
            self._agents.play.use(replace(self.world, map_seed=seed))
        self._seed_is_open = False
        self._agents.reset(seed, known)
        self._listed, self.agents = list(range(self._agents.count)), self.possible_agents.copy()
        self._cycle, self._takes_empty_step = 0, True
        return self._report()

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]:
        names, listed, done = self.agents, self._listed, self._agents.done
        if not names and self._takes_empty_step and isinstance(actions, Mapping) and not actions:
            self._takes_empty_step = False  # SuperSuit's black_death_v3 learns of the end by one
            return {}, {}, {}, {}, {}
        out_of_time = self._cycle + 1 >= self.max_cycles
        movers = [agent for agent in listed if not done[agent]] if out_of_time else ()
        paid = self._agents.move(listed, self._checked(actions))
        observations, infos = self._report()
        terminations, truncations = dict.fromkeys(names, False), dict.fromkeys(names, False)

        self._cycle += 1
        if out_of_time:  # parked agents had finished in time
            truncations.update({self.possible_agents[agent]: True for agent in movers})
        finished = [agent for agent in listed if done[agent]]
        if out_of_time or (len(finished) == len(listed) if self._parking else finished):
            terminations.update({self.possible_agents[agent]: True for agent in finished})
            self._listed = [] if out_of_time else [agent for agent in listed if not done[agent]]
            self.agents = [self.possible_agents[agent] for agent in self._listed]
        return observations, dict(zip(names, paid)), terminations, truncations, infos

    def state(self) -> Array:
        """The whole game as a float32 vector, with no fog.

        It holds a one-hot plane per letter of the stack, the values of the unclaimed goals,
        (row, col, finished) per agent, and the share of the time that is spent.
        """
        return state_vector(self._agents, self._cycle / self.max_cycles)

    @cached_property
    def state_space(self) -> gym.spaces.Box:
        return state_space(self.world, len(self.possible_agents))

    def scene(self) -> Scene:
        """What a picture shows: fog covers what no agent has seen, and claimed goals pay 0."""
        return self._agents.scene()

    def render(self) -> Any:
        return self._screen.show(self.scene)

    def close(self) -> None:
        self._screen.close()

    def expert_actions(self) -> dict[str, int]:
        """Each listed agent's optimal action if it were alone: a baseline, not an equilibrium."""
        actions = self._expert.actions(self._agents.play.lake)
        return {
            name: actions[self._agents.positions[n]] for name, n in zip(self.agents, self._listed)
        }

    @property
    def render_mode(self) -> str | None:
        return self._screen.render_mode

    @render_mode.setter
    def render_mode(self, mode: str | None) -> None:
        self._screen = Screen(checks.choice("render_mode", mode, (None, *RENDER_MODES)))

    @property
    def world(self) -> World:
        """The settings and layers of the lake, as a value."""
        return self._agents.play.latest

    @property
    def winners(self) -> list[str]:
        """The agents that have had success in this episode."""
        return [name for n, name in enumerate(self.possible_agents) if self._agents.won[n]]

    @property
    def finished(self) -> list[str]:
        """The agents whose episode has ended on a terminal tile."""
        return [name for name, done in zip(self.possible_agents, self._agents.done) if done]

    @property
    def positions(self) -> Mapping[str, int]:
        """Every agent's canonical state, finished or not."""
        return MappingProxyType(dict(zip(self.possible_agents, self._agents.positions)))

    @property
    def lake(self) -> Lake:
        self._seed_is_open = False
        return self._agents.play.lake

    @property
    def map_seed(self) -> int:
        self._seed_is_open = False  # it has been read, so it must stay
        return self.world.map_seed

    @property
    def map_index(self) -> int:
        return self._agents.play.map_index

    def set_maps(self, maps: Sequence[Any] | None, weights: Sequence[float] | None = None) -> None:
        """See `RegenerateOnReset.set_maps`."""
        self.change(maps_settings(maps, weights))

    def change(self, settings: Mapping[str, Any]) -> None:
        """See `LakeEnv.change`."""
        play = self._agents.play
        play.change(changed(play.latest, settings, LakeEnv))
        self._expert = Expert(LakeEnv(), self.world.gamma)
        self._seed_is_open &= "map_seed" not in settings and self.world.settings["map_seed"] is None

    def set_attr(self, name: str, value: Any) -> None:
        """Assigns one setting."""
        self.change({name: value})

    def _checked(self, actions: Mapping[str, Any]) -> list[int]:
        try:
            chosen = [index(actions[name]) for name in self.agents]
            if len(actions) == len(chosen) > 0 and _ACTIONS.issuperset(chosen):
                return chosen
        except (KeyError, TypeError, IndexError):
            pass
        if not self.agents:
            raise gym.error.ResetNeeded("no agent is playing; call reset() before step()")
        if not isinstance(actions, Mapping):
            checks.refuse("actions", actions, "a dict from agent names to actions")
        if extra := [name for name in actions if name not in self.agents]:
            raise ValueError(f"got an action for {extra[0]!r}, which is not in env.agents")
        if missing := [name for name in self.agents if name not in actions]:
            raise ValueError(f"no action for {missing[0]}; every agent in env.agents needs one")
        return [checks.action(actions[name], f"the action of {name}") for name in self.agents]

    def _report(self) -> tuple[PerAgent, PerAgent]:
        seen, infos = self._agents.report(self._listed)
        if self._parking:
            for info, finished in zip(infos, self._agents.done):
                info["finished"] = finished
        if self._screen.render_mode == "human":
            self.render()
        return dict(zip(self.agents, seen)), dict(zip(self.agents, infos))
