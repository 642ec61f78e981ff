"""The protocol that every feature implements."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from pfl.core.model.grid import CORE_LETTERS, Array, Shape

if TYPE_CHECKING:
    from pfl.core.env import LakeEnv
    from pfl.core.model.lake import Lake
    from pfl.core.model.lake_list import LakeList
    from pfl.core.model.lakes import Lakes
    from pfl.core.model.moves import Moves
    from pfl.core.model.noise import Noise
    from pfl.core.model.scene import Look
    from pfl.core.model.tables import Tables
    from pfl.core.model.view import View
    from pfl.core.world import World


# Who first claimed each letter and blueprint key, so that an error can name a missing layer.
LETTER_OWNERS: dict[str, str] = {}
ENTRY_OWNERS: dict[str, str] = {}
# A layer's attributes that tie it to its place in a stack.
_WRAPPING = ("env", "step", "reset", "_cached_spec")


def _noting_its_end(init: Callable[..., None]) -> Any:
    """Once a layer's outermost constructor has returned, its arguments are live settings."""

    @wraps(init)
    def noting(self: Layer, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        if type(self).__init__ is noting:
            self._is_built = True

    return noting


class Shortcut(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper that costs nothing per step, unless a subclass overrides `step` or `reset`."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        for method in ("step", "reset"):
            if not self._overrides(method):
                setattr(self, method, getattr(env, method))

    @classmethod
    def _overrides(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(gym.Wrapper, method)


class Layer(Shortcut, RecordConstructorArgs):
    """One feature of the lake: a Gymnasium wrapper whose hooks are pure, batch-first functions.

    Wrapping attaches the layer to the core, which runs the hooks. So a layer works in the single,
    vector and multi-agent envs alike, and `P`, Q* and pictures follow from it. Override only the
    hooks that you need. Pass every constructor argument on to `super().__init__(env, ...)` by
    keyword: it becomes an attribute, and is recorded in the env's spec. Assigning that attribute
    builds the layer again with the new value, for use from the next reset on.

    Attributes:
        name: Keys the layer's noise, and orders layers of equal priority. The class's name, unless
            you set it: do that to keep the same lakes after renaming the class.
        priority: Hooks run from low to high, whatever the wrapping order.
        letters: The tile letters that this layer gives a meaning to.
        looks: How to draw them, by letter. A letter without a look is drawn as itself.
        blueprint_key: The blueprint entry that `save` writes and `load` reads.
        keeps_routes: Set it if the layer never changes which tiles lead where, or which end the
            episode. It skips the solvability check after `place`.
        valid_on_terrain: Set it if `place` never spoils bare terrain, and rejects only terrain
            that no other try would suit. It is then tried once, and checked only after others.
        must_reach: Letters whose placed tiles must be reachable from a start.
        holes_in_dead_ends: Keeps holes off every way between starts and goals of `draw_terrain`.
        mode_count: How many modes the layer has. Episodes begin in mode 0.
        defines_observation: Whether the layer decides what the agent sees. One layer at most.
        reads_hidden: Whether `observe` needs `view.hidden`.
        reads_last_step: Whether `observe` or `features` needs `view.last_action` or its reward.
        forgets_trail: Whether every reset clears the trail that `hide` reads.
        episodes_per_lake: How often `choose_lakes` is asked.
        lake_list: The `LakeList` whose `numbers` `choose_lakes` returns, if any.
    """

    name: ClassVar[str]
    priority: ClassVar[int] = 50
    letters: ClassVar[str] = ""
    looks: ClassVar[Mapping[str, Look]] = {}
    blueprint_key: str | None = None
    keeps_routes: ClassVar[bool] = False
    valid_on_terrain: ClassVar[bool] = False
    must_reach: ClassVar[str] = ""
    holes_in_dead_ends: ClassVar[bool] = False
    mode_count: int = 1
    defines_observation: ClassVar[bool] = False
    reads_hidden: bool = False
    reads_last_step: ClassVar[bool] = False
    forgets_trail: bool = False
    episodes_per_lake: int = 1
    lake_list: LakeList | None = None
    _is_built = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if inspect.unwrap(cls.__init__) is cls.__init__ or "__init__" in vars(cls):
            cls.__init__ = _noting_its_end(cls.__init__)  # type: ignore[method-assign]
        if "observe" in vars(cls):
            cls.defines_observation = True
        for letter in cls.letters:
            if not "!" <= letter <= "~" or letter.islower() or letter in CORE_LETTERS + "?,;":
                raise ValueError(
                    f"{cls.__name__}.letters cannot hold {letter!r}: use capital letters, digits "
                    f"or ASCII punctuation, other than {CORE_LETTERS}, '?', ',' and ';'"
                )
            LETTER_OWNERS.setdefault(letter, cls.name)
        if cls.blueprint_key:
            ENTRY_OWNERS.setdefault(cls.blueprint_key, cls.name)

    @_noting_its_end
    def __init__(self, env: gym.Env[Any, Any], **arguments: Any) -> None:
        core: Any = getattr(env, "unwrapped", None)
        if not hasattr(core, "_attach"):
            raise ValueError(f"{self.name} must wrap a pfl.LakeEnv or a stack over one, got {env}")
        RecordConstructorArgs.__init__(self, **arguments)
        Shortcut.__init__(self, env)
        vars(self).update(self._as_attributes(arguments))
        core._attach(self)

    def __setattr__(self, name: str, value: Any) -> None:
        patch = callable(value) and callable(getattr(type(self), name, None))
        if self._is_built and name in self._saved_kwargs and not patch:
            core: Any = self.unwrapped
            core._assign(self, name, value)
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))  # a twin shares the dict, and would get it half copied

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # the constructor's arguments

    def attached(self, core: LakeEnv) -> None:
        """Called once, on wrapping. Raise `ValueError` here to refuse the core's settings."""

    # Making lakes. These run once per batch.

    def draw_terrain(self, lakes: Lakes, noise: Noise) -> Lakes:
        """Paints `T` or `H` on lakes of plain ice, in place of the shore and the trees.

        Starts, goals and holes then go on the ice that is left. One layer at most.
        """
        raise NotImplementedError

    def place(self, lakes: Lakes, noise: Noise) -> Lakes:
        """Adds tiles or data. It runs again, with new noise, on lakes that it made unsolvable."""
        return lakes

    def dynamics(self, lakes: Lakes, tables: Tables) -> None:
        """Changes `tables` in place, to give tiles and data their meaning."""

    def state_info(self, lakes: Lakes, tables: Tables) -> Mapping[str, Array]:
        """`info` entries as (lake, state, ...) arrays, from the finished tables."""
        return {}

    def choose_lakes(self, noise: Noise) -> Array:
        """A lake number for each row of `noise`, to move to on reset. One layer at most."""
        raise NotImplementedError

    def pays(self) -> Mapping[str, tuple[float, float]]:
        """The least and the most that arriving on a letter pays, over all lakes."""
        return {}

    # State beyond the position. These see one row per lake and mode, and run once per batch.

    def board_in_mode(self, lakes: Lakes) -> Lakes:
        """Repaints each row as it is in `lakes.mode`. Dynamics and pictures follow from that."""
        return lakes

    def next_mode(self, lakes: Lakes, moves: Moves) -> Array:
        """The mode after each of the (lake, tile, direction) `moves`."""
        raise NotImplementedError

    def move_reward(self, lakes: Lakes, moves: Moves) -> Array:
        """What each of the `moves` pays, on top of the tile reached. It needs no modes."""
        raise NotImplementedError

    # State on a shared lake. These run on every step, and see the lakes as they were placed.

    def shared_mode(self, lakes: Lakes, moves: Moves) -> Array:
        """Each agent's mode after the (lake, agent) `moves`. `moves.alone` keeps it personal."""
        raise NotImplementedError

    def shared_reward(self, lakes: Lakes, moves: Moves) -> Array:
        """What to add to the pay that each agent's move would get alone."""
        raise NotImplementedError

    # Watching agents. These run on a batch of agents, when someone looks.

    def hide(self, view: View) -> Array:
        """(agent, tile) mask of the tiles that the agent does not know."""
        raise NotImplementedError

    def observe(self, view: View) -> Array:
        """(agent, ...) observations in the space that `space` gives."""
        raise NotImplementedError

    def survey(self, lakes: Lakes) -> Array | None:
        """(lake, tile, ...) values that `observe` needs, worked out once from each board's letters.

        `view.survey` then gives those of each agent's tile, so no step has to search the board.
        """
        return None

    def space(
        self, shape: Shape, letters: str, goal_range: tuple[float, float], shared: bool
    ) -> gym.Space[Any]:
        """The space of `observe`, given the stack's letters and whether agents share the lake."""
        raise NotImplementedError

    def features(self, view: View) -> Array:
        """(agent, k) values to put after the observation, which becomes a flat float32 vector."""
        raise NotImplementedError

    def feature_bounds(self, agents: int | None) -> list[tuple[float, float]]:
        """The least and the most of each of the `features`, given how many share the lake."""
        raise NotImplementedError

    # Describing one lake.

    def lake_info(self, lake: Lake) -> Mapping[str, Any]:
        """`info` entries that hold for a whole lake. Return fresh objects on every call."""
        return {}

    def save(self, lake: Lake) -> Mapping[str, Any]:
        """The blueprint entry, as JSON-ready values. Tiles are saved without it."""
        return {}

    def load(self, lakes: Lakes, entry: Any) -> Lakes:
        """Checks a fixed map, and applies its blueprint entry (or None) to every row of `lakes`.

        It runs after `place`, so the entry wins over what was drawn.
        """
        return lakes

    def labels(self, lake: Lake) -> Mapping[int, str]:
        """Short text to draw on tiles, by tile."""
        return {}

    def describe(self, lake: Lake) -> str | None:
        """The rules that this layer puts in force on `lake`, in plain sentences, for prompts."""
        if present := [letter for letter in self.letters if lake.states(letter)]:
            summary = (self.__doc__ or self.name).strip().splitlines()[0]
            return f"Tiles marked {' or '.join(present)}: {summary}"
        return None

    @classmethod
    def implements(cls, hook: str) -> bool:
        """Whether this class overrides a hook."""
        return getattr(cls, hook) is not getattr(Layer, hook)

    # A world holds a twin of each wrapper, so that assigning to the wrapper leaves it as it was.

    def _twin(self, attributes: dict[str, Any]) -> Layer:
        twin = object.__new__(type(self))
        object.__setattr__(twin, "__dict__", attributes)
        return twin

    def _rebuilt_on(self, world: World, changes: Mapping[str, Any]) -> World:
        """`world` under a layer like this one, with some other arguments."""
        arguments = {**self._saved_kwargs, **changes}
        parameters = list(inspect.signature(type(self)).parameters.values())[1:]
        if arguments.keys() != {p.name for p in parameters} and not any(
            p.kind is p.VAR_KEYWORD for p in parameters
        ):  # it does not pass its arguments on, so it cannot be built from them
            attributes = {**vars(self), **self._as_attributes(changes), "_saved_kwargs": arguments}
            return world.plus(self._twin(attributes))
        core: Any = self.unwrapped
        stand_in = core._stand_in(replace(world, provisional=world.provisional - {self.name}))
        fresh = type(self)(stand_in, **arguments)
        # Else each rebuilt layer would keep all earlier worlds alive.
        vars(fresh).update({k: v for k, v in vars(self).items() if k in _WRAPPING})
        rebuilt: World = replace(stand_in.world, provisional=world.provisional)
        return rebuilt

    def _read_as(self, arguments: Mapping[str, Any], twin: Layer | None) -> None:
        """Makes this wrapper read as its new twin, or else as `arguments`."""
        shown = {k: v for k, v in vars(twin).items() if k not in _WRAPPING} if twin else {}
        shown |= {**self._as_attributes(arguments), "_saved_kwargs": dict(arguments)}
        object.__setattr__(self, "__dict__", vars(self) | shown)

    def _as_attributes(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """An argument named like a method, such as `step`, must not replace it."""
        return {k: v for k, v in arguments.items() if not callable(getattr(type(self), k, None))}


def arguments_of(layer: Layer) -> dict[str, Any]:
    """A layer's constructor arguments, as its spec records them."""
    return dict(layer._saved_kwargs)


def chain(env: gym.Env[Any, Any]) -> Iterator[gym.Wrapper[Any, Any, Any, Any]]:
    """The wrappers around the core, outermost first."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
