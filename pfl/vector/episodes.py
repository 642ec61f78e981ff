"""The running episodes of many envs, with one agent each or several."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core.model.grid import Array
from pfl.core.model.scene import Scene, Screen
from pfl.core.model.view import STOOD, View
from pfl.core.play.luck import SlipSampler, directions_drawn
from pfl.core.play.prefetch import KEEP, read_options
from pfl.core.play.step import Luck
from pfl.core.world import World
from pfl.vector import batch_checks
from pfl.vector.batch import ALL, Group, LakeBatch

_NEVER = 2**62


class Episodes:
    """Arrays are (env,), or (env, agent) where agents share lakes. The caller makes the moves.

    Attributes:
        last_actions: Canonical, or -1 after a reset. Kept only for pictures.
        last_step: Each last action, in the agent's own terms, and its reward, if a layer reads it.
        trail: (env, trail, tile), if anything that is shown or observed depends on it.
    """

    def __init__(self, world: World, count: int, render_mode: str | None, trails: int = 1) -> None:
        self.lakes, self.count, self.render_mode = LakeBatch(world, count), count, render_mode
        shape = (count,) if world.agents is None else (count, world.agents)
        self.state = np.zeros(shape, np.intp)
        self.last_actions = np.full(shape, -1) if render_mode else None
        self.last_step = np.zeros(shape, np.int64), np.zeros(shape)
        self.trail: Array | None = None
        self.generator, self.slips = np.random.default_rng(), SlipSampler()
        self.seed: int | None = None  # of the generator
        self.ready = False
        self._trails, self._screens = trails, dict[int, Screen]()
        self._time_limit, self._clock = world.time_limit or _NEVER, 0
        self._deadline = np.zeros(count, np.int64)
        self._keep_trails()

    def reset(self, seed: Any, options: Mapping[str, Any], mask: Array) -> None:
        lakes, count = self.lakes, self.count
        regenerate, numbers = read_options(lakes.world, options)
        chosen = np.full(count, KEEP)
        if numbers is not None:
            chosen = lakes.world.stack.numbers_of(batch_checks.lake_numbers(numbers, count))
        elif regenerate:
            following = lakes.map_index + (lakes.prefetcher.numbers != KEEP)
            chosen = lakes.world.stack.numbers_of(following)
        seeds = batch_checks.seeds(seed, count)
        given = {env: s for env, s in enumerate(seeds) if s is not None and mask[env]}
        if len(given) == count:  # seeding only some must not make the others replay their luck
            entropy = given[0] if np.ndim(seed) == 0 else list(given.values())
            self.generator, self.seed = np.random.default_rng(entropy), given[0]
            self.slips.draws_ahead = True
        if given:
            seeded = np.fromiter(given, np.intp)
            lakes.prefetcher.restart(seeded, list(given.values()))
            if self.trail is not None and lakes.world.stack.clears_trail(seeded=True):
                self.trail[seeded] = 0
        envs = np.flatnonzero(mask)
        self._change_lakes(envs, chosen[envs])
        self.begin(envs)

    def autoreset(self, envs: Array) -> None:
        if self.lakes.world.stack.chooser is not None or self.lakes.older:
            self._change_lakes(envs, None)
        self.begin(envs)

    def begin(self, envs: Array) -> None:
        """Starts an episode on the current lake of each of `envs`."""
        stack = self.lakes.world.stack
        self.state[envs] = self.starts(envs)
        self._deadline[envs] = self._clock + self._time_limit
        if self.last_actions is not None:
            self.last_actions[envs] = -1
        if stack.reads_last_step:
            self.last_step[0][envs], self.last_step[1][envs] = -1, 0.0
        if self.trail is not None:
            if stack.clears_trail(seeded=False):
                self.trail[envs] = 0
            self.mark(envs)

    def starts(self, envs: Array) -> Array:
        lakes, rows = self.lakes.prefetcher.lakes, self.lakes.rows.take(envs)
        if lakes.starts.shape[1] == 1:
            return lakes.starts.take(rows)
        ranks = self.generator.random(len(envs)) * lakes.start_counts[rows]
        return lakes.starts[rows, ranks.astype(np.intp)]

    def mark(self, envs: Array) -> None:
        """Adds to the trails of `envs` the tiles that their agents are on."""
        if self.trail is not None:
            tiles = self.state[envs].reshape(len(envs), -1) % self.trail.shape[2]
            self.trail[envs[:, None], np.arange(self._trails), tiles] = STOOD

    def luck(self, group: Group) -> Luck:
        if group.world is self.lakes.world:
            return partial(self.slips.directions, self.generator)
        return partial(directions_drawn, self.generator)

    def tick(self, actions: Array, canonical: Array, rewards: Array) -> Array:
        """Notes a step, and returns the (env,) mask of those that are out of time."""
        if self.last_actions is not None:
            self.last_actions[:] = canonical
        if self.lakes.world.stack.reads_last_step:
            self.last_step = actions.copy(), rewards.copy()
        self._clock += 1
        return self._deadline <= self._clock

    def change(self, settings: Mapping[str, Any]) -> None:
        def check(world: World) -> None:
            world.check_room(self.state.size, "the number of envs or agents", world.space())

        self.lakes.change(settings, check)
        self._keep_trails()

    def at_states(self, table: str, envs: Any = ALL) -> Array:
        """What one of the (lake, state) tables holds for the agents of `envs`."""
        if envs is ALL and not self.lakes.older:
            return getattr(self.lakes.prefetcher.lakes.tables, table).take(self.places(ALL))

        def look_up(group: Group) -> Any:
            return getattr(group.lakes.tables, table).take(self.places(group.envs))

        return np.asarray(self.lakes.gather(look_up, envs))

    def places(self, envs: Any) -> Array:
        """Where the agents of `envs` are in the flat tables."""
        origin, state = self.lakes.origin[envs], self.state[envs]
        return origin + state if state.ndim == 1 else origin[:, None] + state

    def view(self, group: Group) -> View:
        envs = group.envs
        trail = None if self.trail is None else self.trail[envs, 0]
        return View(group.lakes.tables, self.lakes.rows[envs], self.state[envs], trail)

    def observe(self, envs: Any = ALL) -> Any:
        if self.render_mode == "human":
            self.render()
        return self.lakes.gather(self._observe, envs)

    def scene(self, env: int) -> Scene:
        self.check_ready("reading or drawing a lake")
        group = self.lakes.group_of(env)
        hidden: Any = None if self.trail is None else group.world.stack.hidden(self.view(group))
        states = self.state[env].ravel().tolist()
        actions = [-1] * len(states) if self.last_actions is None else self.last_actions[env].flat
        agents = tuple((s, None if a < 0 else int(a)) for s, a in zip(states, actions, strict=True))
        return self.lakes.lake(env).scene(agents, None if hidden is None else hidden.all(axis=0))

    def render(self) -> tuple[Any, ...]:
        shown = range(1 if self.render_mode in ("human", None) else self.count)
        screens = [self._screens.setdefault(env, Screen(self.render_mode)) for env in shown]
        return tuple(screen.show(partial(self.scene, env)) for env, screen in enumerate(screens))

    def close(self) -> None:
        for screen in self._screens.values():
            screen.close()

    def check_ready(self, doing: str) -> None:
        if not self.ready:
            raise gym.error.ResetNeeded(f"call reset() before {doing}")

    def _observe(self, group: Group) -> Array:
        stack, envs = group.world.stack, group.envs
        if stack.observes:
            view = self.view(group)
            if stack.reads_last_step:
                view.last_action, view.last_reward = (a[envs].ravel() for a in self.last_step)
            seen = stack.observe(view)
            return seen.reshape(-1, *self.state.shape[1:], *seen.shape[1:])
        if (shown := group.lakes.tables.observation) is not None:
            return shown.take(self.places(envs)).astype(np.int64)
        return self.state[envs].astype(np.int64)

    def _change_lakes(self, envs: Array, chosen: Array | None) -> None:
        self.ready = False  # until every lake has been generated
        on_other_boards = self.lakes.advance(envs, chosen)
        if self.trail is not None:
            self.trail[on_other_boards] = 0
        self.ready = True

    def _keep_trails(self) -> None:
        world = self.lakes.world
        watched = world.stack.observes_hidden or (world.stack.hiders and self.render_mode)
        if watched and self.trail is None:
            self.trail = np.zeros((self.count, self._trails, world.tiles), np.uint8)
            if self.ready:
                self.mark(np.arange(self.count))
