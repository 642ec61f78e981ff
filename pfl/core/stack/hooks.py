"""The hooks and attributes of a layer, by role. Most layers need two hooks of one role."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium as gym

from pfl.core.model.grid import Array, Shape
from pfl.core.model.lake import Lake
from pfl.core.model.lake_list import LakeList
from pfl.core.model.lakes import Lakes
from pfl.core.model.moves import Moves
from pfl.core.model.noise import Noise
from pfl.core.model.scene import Look
from pfl.core.model.tables import Tables
from pfl.core.model.view import View


class TilesAndRules:
    """What lies on a lake, and what it does. These hooks run once per batch of lakes.

    Attributes:
        letters: The tile letters that this layer gives a meaning to.
        must_reach: Letters whose placed tiles must be reachable from a start.
        keeps_routes: Set it if the layer never changes which tiles lead where, which end the
            episode or which win it. It skips the solvability check after `place`.
        valid_on_terrain: Set it if `place` never spoils bare terrain, and rejects only terrain
            that no other try would suit. It is then tried once, and checked only after others.
        holes_in_dead_ends: Keeps holes off every way between starts and goals of `draw_terrain`.
        episodes_per_lake: How often `choose_lakes` is asked.
        lake_list: The `LakeList` whose `numbers` `choose_lakes` returns, if any.
    """

    letters: ClassVar[str] = ""
    must_reach: ClassVar[str] = ""
    keeps_routes: ClassVar[bool] = False
    valid_on_terrain: ClassVar[bool] = False
    holes_in_dead_ends: ClassVar[bool] = False
    episodes_per_lake: int = 1
    lake_list: LakeList | None = None

    def place(self, lakes: Lakes, noise: Noise) -> Lakes:
        """Adds tiles or data. It runs again, with new noise, on lakes that it made unsolvable."""
        return lakes

    def dynamics(self, lakes: Lakes, tables: Tables) -> None:
        """Changes `tables` in place, to give tiles and data their meaning."""

    def move_reward(self, lakes: Lakes, moves: Moves) -> Array:
        """What each of the (lake, tile, direction) `moves` pays, on top of the tile reached."""
        raise NotImplementedError

    def move_ends(self, lakes: Lakes, moves: Moves) -> Array:
        """A mask of the `moves` that end the episode wherever they land, and without success."""
        raise NotImplementedError

    def pays(self) -> Mapping[str, tuple[float, float]]:
        """The least and the most that arriving on a letter pays, over all lakes."""
        return {}

    def draw_terrain(self, lakes: Lakes, noise: Noise) -> Lakes:
        """Paints `T` or `H` on lakes of plain ice, in place of the shore and the trees.

        Starts, goals and holes then go on the ice that is left. One layer at most.
        """
        raise NotImplementedError

    def choose_lakes(self, noise: Noise) -> Array:
        """A lake number for each row of `noise`, to move to on reset. One layer at most."""
        raise NotImplementedError


class State:
    """What changes within an episode, by moves or by chance. Hooks see a row per lake and mode.

    Attributes:
        mode_count: How many modes the layer has. Episodes begin in mode 0.
        event_count: How many things may happen on a move, of which chance picks one.
    """

    mode_count: int = 1
    event_count: int = 1

    def next_mode(self, lakes: Lakes, moves: Moves) -> Array:
        """The mode after each of the (lake, tile, direction) `moves`."""
        raise NotImplementedError

    def board_in_mode(self, lakes: Lakes) -> Lakes:
        """Repaints each row as it is in `lakes.mode`. Dynamics and pictures follow from that."""
        return lakes

    def event_chances(self, lakes: Lakes, moves: Moves) -> Array:
        """(lake, tile, direction, event) chances, for `moves.event` in this layer's other hooks."""
        raise NotImplementedError

    # On a shared lake. These run on every step, and see the lakes as they were placed.

    def shared_mode(self, lakes: Lakes, moves: Moves) -> Array:
        """Each agent's mode after the (lake, agent) `moves`. `moves.alone` keeps it personal."""
        raise NotImplementedError

    def shared_reward(self, lakes: Lakes, moves: Moves) -> Array:
        """What to add to the pay that each agent's move would get alone."""
        raise NotImplementedError


class Observing:
    """What agents see. These hooks run on a batch of agents.

    Attributes:
        defines_observation: Whether the layer decides what the agent sees. One layer at most.
        reads_hidden: Whether `observe` needs `view.hidden`.
        reads_last_step: Whether `observe` or `features` needs `view.last_action` or its reward.
        forgets_trail: Whether every reset clears the trail that `hide` reads.
    """

    defines_observation: ClassVar[bool] = False
    reads_hidden: bool = False
    reads_last_step: ClassVar[bool] = False
    forgets_trail: bool = False

    def observe(self, view: View) -> Array | dict[str, Array]:
        """(agent, ...) observations in the space that `space` gives, or a dict of them."""
        raise NotImplementedError

    def space(
        self, shape: Shape, letters: str, goal_range: tuple[float, float], shared: bool
    ) -> gym.Space[Any]:
        """The space of `observe`, given the stack's letters and whether agents share the lake."""
        raise NotImplementedError

    def survey(self, lakes: Lakes) -> Array | None:
        """(lake, tile, ...) values that `observe` needs, worked out once from each board's letters.

        `view.survey` then gives those of each agent's tile, so no step has to search the board.
        """
        return None

    def features(self, view: View) -> Array:
        """(agent, k) values to put after the observation, which becomes a flat float32 vector."""
        raise NotImplementedError

    def feature_bounds(self, agents: int | None) -> list[tuple[float, float]]:
        """The least and the most of each of the `features`, given how many share the lake."""
        raise NotImplementedError

    def hide(self, view: View) -> Array:
        """(agent, tile) mask of the tiles that the agent does not know."""
        raise NotImplementedError


class Infos:
    """What is told of a lake: in `info`, in its blueprint, in pictures and in prompts.

    Attributes:
        looks: How to draw the layer's letters. A letter without a look is drawn as itself.
        blueprint_key: The blueprint entry that `save` writes and `load` reads.
        values_to_come: Names of `state_info` entries that read 0 after an end by `move_ends`.
    """

    looks: ClassVar[Mapping[str, Look]] = {}
    blueprint_key: str | None = None
    values_to_come: ClassVar[tuple[str, ...]] = ()

    def state_info(self, lakes: Lakes, tables: Tables) -> Mapping[str, Array]:
        """`info` entries as (lake, state, ...) arrays, from the finished tables."""
        return {}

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
        layer: Any = self
        if present := [letter for letter in layer.letters if lake.states(letter)]:
            summary = (self.__doc__ or layer.name).strip().splitlines()[0]
            return f"Tiles marked {' or '.join(present)}: {summary}"
        return None


ROLES = (TilesAndRules, State, Observing, Infos)
