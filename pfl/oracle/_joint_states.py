"""How many joint states a game may have, and one integer for each."""

import math

import numpy as np

from pfl.core.limits import MAX_JOINT_MOVES
from pfl.core.model.grid import Array
from pfl.core.play.state import EpisodeState
from pfl.core.solve.routes import reachable
from pfl.core.stack.compiled import CompiledLakes
from pfl.game.rules import Rules

OVER = -1  # the key of every state in which nobody is playing
_SMALL_CANVAS = 1024  # tiles. A joint step takes time in proportion to the canvas.


class TooLarge(ValueError):
    """The game is past the limit.

    Attributes:
        tried: How many joint moves were worked out before that showed.
    """

    tried = 0


class JointStates:
    """Keys for the states of a game on one lake. A game that is plainly too large is refused.

    A key's digits are the set of claimed goals, then each agent's state and whether it is playing.
    """

    def __init__(self, rules: Rules, lakes: CompiledLakes) -> None:
        tables, self._rules = lakes.tables, rules
        self._area, self._states = tables.area, tables.tiles.shape[1]
        self._moves = (4 * tables.events) ** rules.agents
        self.limit = MAX_JOINT_MOVES // self._moves // math.ceil(self._area / _SMALL_CANVAS)
        # Only a layer's shared hooks can tell where a finished agent lies.
        self._forgets_the_finished = not (lakes.stack.stateful or lakes.stack.shares_rewards)

        reach, endings = reachable(tables)[0], 0
        if self._forgets_the_finished:
            endings = 1 + rules.consuming * int((reach & tables.success[0]).sum())
            reach = reach & ~tables.terminal[0] | tables.starts[0]
        places = int(reach.reshape(-1, self._area).any(axis=0).sum()) + endings
        self._claim_stride = (2 * self._states) ** rules.agents
        if places**rules.agents * tables.modes > self.limit:
            modes = f", in {tables.modes:,} modes" * (tables.modes > 1)
            raise self._too_large(f"{places:,} places for each agent{modes}")
        if self._claim_stride * (self.limit + 1) >= 2**63:
            raise self._too_large(f"{self._states:,} states for each agent")
        self._strides = (2 * self._states) ** np.arange(rules.agents, dtype=np.int64)
        self._claims: dict[frozenset[int], int] = {frozenset(): 0}
        self._claimed = np.zeros((1, self._area), bool)  # (claim, tile)

    def check(self, found: int) -> None:
        """For what no count can foresee, such as a mode of its own for each agent."""
        if found > self.limit:
            error = self._too_large(f"{found:,} of them were found before the search stopped")
            error.tried = self.limit * self._moves
            raise error

    def at_start(self, starts: Array) -> Array:
        """The keys of the ways to spread the agents evenly over `starts`: all equally likely."""
        agents = self._rules.agents
        picks = np.indices([len(starts)] * agents).reshape(agents, -1).T
        crowds = (picks[:, :, None] == picks[:, None]).sum(axis=2)  # on each agent's start
        fewest, extra = divmod(agents, len(starts))
        even = (crowds <= fewest + 1).all(axis=1) & (crowds >= fewest).all(axis=1)
        even &= (crowds > fewest).sum(axis=1) == extra * (fewest + 1)
        return np.sort(starts[picks[even]] @ self._strides)

    def agents(self, keys: Array) -> tuple[Array, Array]:
        """(key, agent) states, and who is playing."""
        finished, state = np.divmod(keys[:, None] // self._strides, self._states)
        return state, finished % 2 == 0

    def game(self, keys: Array) -> EpisodeState:
        claims, (state, playing) = keys // self._claim_stride, self.agents(keys)
        claimed = self._claimed.take(claims, axis=0) if self._rules.consuming else None
        return EpisodeState(state, ~playing, 0 * keys, won=np.zeros_like(playing), claimed=claimed)

    def after(self, keys: Array, now: EpisodeState) -> Array:
        """The keys of `now`, which is one step on from the `game` of `keys`."""
        goes_on, claims = ~now.over.all(axis=1), keys // self._claim_stride
        if self._rules.consuming and (won := goes_on & now.won.any(axis=1)).any():
            tiles = np.where(now.won[won], now.state[won] % self._area, self._area)
            claims[won] = self._with_claims(claims[won], tiles)
        lying = self._states + (0 if self._forgets_the_finished else now.state)
        digits = np.where(now.over, lying, now.state)
        return np.where(goes_on, claims * self._claim_stride + digits @ self._strides, OVER)

    def _with_claims(self, claims: Array, tiles: Array) -> Array:
        """The numbers of some sets of claimed goals, with (set, agent) tiles added to them."""
        cases = claims * self._claim_stride + tiles @ self._strides
        _, firsts, inverse = np.unique(cases, return_index=True, return_inverse=True)
        sets, numbers = list(self._claims), []
        for claim, added in zip(claims[firsts].tolist(), tiles[firsts].tolist(), strict=True):
            goals = sets[claim].union(added) - {self._area}
            numbers.append(self._claims.setdefault(goals, len(self._claims)))
        if new := list(self._claims)[len(sets) :]:
            self.check(len(self._claims))
            self._claimed = np.pad(self._claimed, ((0, len(new)), (0, 0)))
            for mask, goals in zip(self._claimed[len(sets) :], new, strict=True):
                mask[list(goals)] = True
        return np.array(numbers)[inverse]

    def _too_large(self, reason: str) -> TooLarge:
        return TooLarge(
            f"too many joint states: {reason}. With n_agents={self._rules.agents} on this canvas "
            f"the limit is {self.limit:,}, for {MAX_JOINT_MOVES:,} joint moves; use fewer agents, "
            "fewer modes or events, or a smaller lake"
        )
