"""What each env of a batch would answer if it were a single one, and what it would accept."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pfl.core import changes, checks
from pfl.core.model.grid import Array, frozen
from pfl.core.model.lake import Lake
from pfl.core.model.read_only import refuse_edit
from pfl.core.solve.q_star import q_table
from pfl.preset import maps_settings
from pfl.vector.episodes import Episodes
from pfl.wrappers import EmitActionMask

CHANGING_METHODS = ("set_maps", "change", "set_wrapper_attr")
_OF_THE_LAKE = {
    "lake": lambda lake, world: lake,
    "P": lambda lake, world: lake.P,
    "desc": lambda lake, world: lake.desc,
    "initial_state_distrib": lambda lake, world: lake.initial_state_distrib(),
    "reward_range": lambda lake, world: lake.reward_range(),
    "compute_q_table": lambda lake, world: partial(q_table, lake.tables, world.gamma),
}


class EnvBatch:
    """The attributes of the vector env and of `SharedLakes`."""

    num_envs: int
    _episodes: Episodes

    def render(self) -> tuple[Any, ...]:
        """One picture per env. A `human` window shows env 0."""
        return self._episodes.pictures.render(self._episodes.scene)

    @property
    def render_mode(self) -> str | None:
        return self._episodes.pictures.mode

    @render_mode.setter
    def render_mode(self, mode: str | None) -> None:
        self._episodes.show_as(mode)

    @property
    def map_seed(self) -> tuple[int, ...]:
        return tuple(self._episodes.lakes.map_seeds)

    @property
    def map_index(self) -> Array:
        """Each env's lake number."""
        return self._episodes.lakes.map_index

    @property
    def s(self) -> Array:
        """The canonical state of each env, or of each (env, agent). Assign all of them at once."""
        return frozen(self._episodes.now.state.astype(np.int64))

    @s.setter
    def s(self, states: Any) -> None:
        self.set_attr("s", np.asarray(states).tolist())

    def lake(self, env: int) -> Lake:
        """The current lake of one env."""
        env = checks.integer("env", env, 0, self.num_envs - 1)
        self._episodes.check_ready("reading or drawing a lake")
        return self._episodes.lakes.lake(env)

    def set_maps(self, maps: Sequence[Any] | None, weights: Sequence[float] | None = None) -> None:
        """See `RegenerateOnReset.set_maps`."""
        self.change(maps_settings(maps, weights))

    def change(self, settings: Mapping[str, Any]) -> None:
        """See `LakeEnv.change`. Each env takes the settings at its own next reset."""
        self._episodes.change(settings)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """As in `SyncVectorEnv`: each env's attribute, or what its method returns."""
        if name == "set_wrapper_attr":
            name, args, kwargs = "change", (_one_setting(*args, **kwargs),), {}
        if name in CHANGING_METHODS:
            return (getattr(self, name)(*args, **kwargs),) * self.num_envs
        if name == "get_wrapper_attr":
            return tuple(self._attribute(*args, **kwargs))
        if name == "render":
            return self.render()
        values = self._attribute(name)
        return tuple(value(*args, **kwargs) if callable(value) else value for value in values)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """One value per env, as in `SyncVectorEnv`."""
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """As in `SyncVectorEnv`, a list holds a value per env. Only those for `s` may differ."""
        if not isinstance(values, list | tuple):
            values = [values] * self.num_envs
        if len(values) != self.num_envs:
            allowed = f"one value, or a list with one for each of the {self.num_envs} envs"
            checks.refuse(name, values, allowed)
        if name in _OF_THE_LAKE:
            refuse_edit(name, AttributeError)
        if name == "s":
            _place(self._episodes, values)
        elif any(value is not values[0] and np.any(value != values[0]) for value in values):
            raise ValueError(f"{name} is one setting for all these envs; give each the same value")
        elif name == "render_mode":
            self.render_mode = values[0]
        else:
            self.change({name: values[0]})

    def _attribute(self, name: str) -> Sequence[Any]:
        return _read(self._episodes, name)


def _read(episodes: Episodes, name: str) -> Sequence[Any]:
    """One value per env. A method comes uncalled."""
    lakes, envs = episodes.lakes, range(episodes.count)
    world = lakes.world
    if name in _OF_THE_LAKE:
        episodes.check_ready("reading or drawing a lake")
        return [_OF_THE_LAKE[name](lakes.lake(env), world) for env in envs]
    if name in ("s", "tile", "mode"):
        mode, tile = np.divmod(state := episodes.now.state, world.tiles)
        return list({"s": state, "tile": tile, "mode": mode}[name].tolist())
    if name in ("map_seed", "map_index"):
        return lakes.map_seeds if name == "map_seed" else list(lakes.map_index.tolist())
    if name == "world":
        return [replace(world, map_seed=seed) for seed in lakes.map_seeds]
    if name == "action_masks" and any(isinstance(one, EmitActionMask) for one in world.layers):
        return [partial(_action_mask, episodes, env) for env in envs]
    if name == "scene":
        return [partial(episodes.scene, env) for env in envs]
    same = {"nrow": world.shape[0], "ncol": world.shape[1], "render_mode": episodes.pictures.mode}
    if name in same:
        return [same[name]] * episodes.count
    if name == "step" or not changes.candidates(world, name):  # the method, not a step's pay
        raise AttributeError(
            f"these envs are rows of arrays, with no attribute {name!r}. They have their settings, "
            f"s, tile, mode, map_index, world, scene, {', '.join(_OF_THE_LAKE)}"
        )
    value = changes.settings_of(world)[changes.full_name(world, name)]
    return [copy.deepcopy(value)] * episodes.count


def _action_mask(episodes: Episodes, env: int) -> Any:
    masks = episodes.lakes.group_of(env).lakes.infos["action_mask"]
    return masks[episodes.lakes.rows[env], episodes.now.state[env]].astype(bool)


def _one_setting(name: str, value: Any, *, force: bool = True) -> dict[str, Any]:
    return {name: value}


def _place(episodes: Episodes, states: Any) -> None:
    episodes.check_ready("assigning s")
    array, lakes = np.asarray(states), episodes.lakes
    counts = lakes.gather(lambda group: np.full(len(lakes.rows[group.envs]), group.world.states))
    fits = array.shape == episodes.now.state.shape and array.dtype.kind in "iu"
    if not fits or array.min() < 0 or (counts <= array.T).any():
        allowed = f"states from 0 to {counts.min() - 1}, in the shape {episodes.now.state.shape}"
        checks.refuse("s", states, allowed)
    episodes.place(array)
