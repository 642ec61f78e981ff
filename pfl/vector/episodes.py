"""The running episodes of many envs: an `EpisodeState`, on the lakes of a `LakeBatch`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core.model.grid import Array
from pfl.core.model.scene import Scene
from pfl.core.play.luck import Luck, SlipSampler, luck_drawn
from pfl.core.play.options import read_options
from pfl.core.play.prefetch import KEEP
from pfl.core.play.state import ALL, EpisodeState, observe, reset, scene_of, step, within_trial
from pfl.core.world import World
from pfl.vector import batch_checks
from pfl.vector.batch import Group, LakeBatch
from pfl.vector.pictures import Pictures


class Episodes:
    """With one agent on each lake. `SharedEpisodes` has several."""

    def __init__(self, world: World, count: int, render_mode: str | None, trails: int = 1) -> None:
        self.lakes, self.count, self._trails = LakeBatch(world, count), count, trails
        self.now = EpisodeState.blank(world, count, trails)
        self.generator, self.slips = np.random.default_rng(), SlipSampler()
        self.seed: int | None = None  # of the generator
        self.ready, self._stopped = False, self.now.over
        self.pictures = Pictures(None, count)
        self.show_as(render_mode)

    def reset(self, seed: Any, options: Mapping[str, Any], mask: Array) -> None:
        lakes, count = self.lakes, self.count
        asked, chosen = read_options(lakes.world, options), np.full(count, KEEP)
        if asked.map_index is not None:
            chosen = lakes.world.stack.numbers_of(batch_checks.lake_numbers(asked.map_index, count))
        elif asked.regenerate:
            following = lakes.map_index + (lakes.prefetcher.numbers != KEEP)
            chosen = lakes.world.stack.numbers_of(following)
        seeds = batch_checks.seeds(seed, count)
        given = {env: s for env, s in enumerate(seeds) if s is not None and mask[env]}
        if len(given) == count:  # seeding only some must not make the others replay their luck
            entropy = given[0] if np.ndim(seed) == 0 else list(given.values())
            self.generator, self.seed = np.random.default_rng(entropy), given[0]
            self.slips.draws_ahead = True
        seeded, envs = np.fromiter(given, np.intp), np.flatnonzero(mask)
        if given:
            lakes.prefetcher.restart(seeded, list(given.values()))
        forget = self._change_lakes(envs, chosen[envs])
        if lakes.world.stack.clears_trail(seeded=True):
            forget = np.union1d(forget, seeded)
        self._begin(envs, forget)

    def autoreset(self, envs: Array) -> None:
        moving = self.lakes.world.stack.chooser is not None or self.lakes.older
        self._begin(envs, self._change_lakes(envs, None) if moving else None)

    def move(self, actions: Array) -> Array:
        """Returns the rewards."""
        before, world = self.now, self.lakes.world
        self.now, rewards = self.lakes.gather(partial(self._step, actions))
        self._stopped = self.now.over  # which a trial's time limit adds to
        if world.trial_episodes:
            self.now = within_trial(world, before, self.now, self.starts)
        return rewards

    def starts(self, envs: Array) -> Array:
        return self.lakes.gather(self._starts, envs)

    def place(self, states: Array) -> None:
        """Puts the agents elsewhere within their episodes."""
        placed = reset(self.now, ALL, states)
        self.now = self.now._replace(state=placed.state, won=placed.won, trail=placed.trail)
        self.now = self.now._replace(over=self.lakes.at_states("terminal", states))

    def change(self, settings: Mapping[str, Any]) -> None:
        def check(world: World) -> None:
            world.check_room(self.now.state.size, "the number of envs or agents", world.space())

        self.lakes.change(settings, check)
        self._keep_what_is_read()

    def show_as(self, render_mode: str | None) -> None:
        pictures = Pictures(render_mode, self.count)
        self.pictures.close()
        self.pictures = pictures
        self._keep_what_is_read()

    def observe(self, envs: Any = ALL) -> Any:
        return self.lakes.gather(self._observe, envs)

    def infos(self) -> list[tuple[str, Array, Array]]:
        """The layers' entries: each name, its values, and a mask of the envs that have it."""
        entries, stack = self.lakes.infos(self.now.state), self.lakes.world.stack
        for name, values, _ in entries:
            if name in stack.values_to_come and stack.ends_moves:
                values[self._stopped & self.now.over] = 0
        return entries

    def scene(self, env: int) -> Scene:
        self.check_ready("reading or drawing a lake")
        return scene_of(self.lakes.group_of(env).world, self.lakes.lake(env), self.now.take([env]))

    def check_ready(self, doing: str) -> None:
        if not self.ready:
            raise gym.error.ResetNeeded(f"call reset() before {doing}")

    def luck(self, group: Group) -> Luck:
        if group.world is self.lakes.world:
            return partial(self.slips.luck, self.generator)
        return partial(luck_drawn, self.generator)

    def most_starts(self, group: Group) -> int:
        """On any env's lake. Lakes that were made ahead must not decide what is drawn."""
        if group.lakes.starts.shape[1] == 1:
            return 1
        rows = self.lakes.rows[group.envs] if self.lakes.older else self.lakes.rows
        return int(group.lakes.start_counts.take(rows).max())

    def _step(self, actions: Array, group: Group) -> tuple[EpisodeState, Array]:
        envs, lakes = group.envs, group.lakes
        origin, now = self.lakes.origin[envs], self.now.take(envs)
        luck = self.luck(group)
        return step(lakes.tables, origin, now, actions[envs], luck, lakes.pays_only_ends)

    def _observe(self, group: Group) -> Any:
        world, tables, envs = group.world, group.lakes.tables, group.envs
        if not world.stack.observes and tables.observation is None:  # a tenth of a small step
            return self.now.state[envs].astype(np.int64)
        return observe(world, tables, self.lakes.rows[envs], self.now.take(envs))

    def _starts(self, group: Group) -> Array:
        lakes, rows = group.lakes, self.lakes.rows.take(group.envs)
        if not group.world.redraws_starts and self.most_starts(group) == 1:
            return lakes.starts[:, 0][rows]
        ranks = self.generator.random(len(rows)) * lakes.start_counts[rows]
        return lakes.starts[rows, ranks.astype(np.intp)]

    def _begin(self, envs: Array, forget: Array | None) -> None:
        world = self.lakes.world
        if self.now.trail is not None and (world.trial_episodes or world.stack.clears_trail(False)):
            forget = envs
        self.now = reset(self.now, envs, self.starts(envs), forget)
        self.pictures.begin(envs)

    def _change_lakes(self, envs: Array, chosen: Array | None) -> Array:
        """Returns those of `envs` that are then on another board."""
        self.ready = False  # until every lake has been generated
        on_other_boards = self.lakes.advance(envs, chosen)
        self.ready = True
        return on_other_boards

    def _keep_what_is_read(self) -> None:
        """A setting or a render mode may call for more than has been kept so far."""
        drawn = self.pictures.mode is not None
        blank = EpisodeState.blank(self.lakes.world, self.count, self._trails, drawn)
        fresh = reset(blank, ALL, self.now.state)
        pairs = zip(self.now, fresh, strict=True)
        self.now = EpisodeState(*(new if kept is None else kept for kept, new in pairs))
