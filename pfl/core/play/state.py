"""Running episodes as one value, with pure `reset`, `step` and `observe`.

The vector env, shared lakes and the oracle all play on these. An episode's lake is given beside it:
as its row in the tables, or as its `origin`, where that row begins in the flat tables.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pfl.core.model.grid import Array, look_up, neighbours
from pfl.core.model.lake import Lake
from pfl.core.model.observations import appended, each
from pfl.core.model.scene import Scene
from pfl.core.model.tables import Tables
from pfl.core.model.view import STOOD, TOUCHED, Company, View
from pfl.core.play.luck import Luck, events_by
from pfl.core.world import World

ALL, _NONE = slice(None), slice(0)
_LARGE_BATCH = 2048
# NumPy would convert plain numbers on each call, which takes as long as the call does.
_NO, _ZERO, _ONE, _FOUR = map(np.array, (False, 0, 1, 4))


class EpisodeState(NamedTuple):
    """Arrays are (episode,), or (episode, agent) on shared lakes. None is for what nobody reads.

    Attributes:
        state: Canonical: `mode * tiles + tile`.
        over: Whether the agent has finished. It then stays, and earns nothing.
        time: (episode,) steps since the reset.
        action: The last one, in the agent's own terms, or -1 after a reset.
        reward: What it received for that.
        won: Whether it has had success.
        trail: (episode, trail, tile): one for each agent, or one that they share.
        claimed: (episode, tile) mask of the goals that have been used up.
        in_trial: (episode,) how many episodes of its trial came before.
    """

    state: Array
    over: Array
    time: Array
    action: Any = None
    reward: Any = None
    won: Any = None
    trail: Any = None
    claimed: Any = None
    in_trial: Any = None

    @classmethod
    def blank(
        cls, world: World, count: int, trails: int = 1, drawn: bool = False
    ) -> "EpisodeState":
        """To be `reset`. It keeps what the world's observations need, and pictures if `drawn`."""
        stack, shape = world.stack, (count,) if world.agents is None else (count, world.agents)
        blank = cls(np.zeros(shape, np.intp), np.zeros(shape, bool), np.zeros(count, np.int64))
        if drawn or stack.reads_last_step:
            blank = blank._replace(action=np.full(shape, -1), reward=np.zeros(shape))
        if stack.observes_hidden or (drawn and stack.hiders):
            blank = blank._replace(trail=np.zeros((count, trails, world.tiles), np.uint8))
        return blank._replace(in_trial=blank.time.copy()) if world.trial_episodes else blank

    def take(self, episodes: Any) -> "EpisodeState":
        if episodes is ALL:
            return self
        arrays: list[Any] = [None if array is None else array[episodes] for array in self]
        return EpisodeState(*arrays)


class Move(NamedTuple):
    """What became of each agent's action."""

    direction: Array  # after any slip
    state: Array
    reward: Array
    ends: Array
    cut: Any = None  # whether `move_ends` ended it, if any layer can


def reset(now: EpisodeState, which: Any, starts: Array, forget: Any = None) -> EpisodeState:
    """New episodes for the indices `which`. The trails of `forget` are cleared, and others kept."""
    fresh = EpisodeState(
        _put(now.state, which, starts),
        _put(now.over, which, _NO),
        _put(now.time, which, _ZERO),
        _put(now.action, which, -1),
        _put(now.reward, which, 0),
        _put(now.won, which, _NO),
        _put(now.trail, _NONE if forget is None else forget, 0),
        _put(now.claimed, which, False),
        _put(now.in_trial, which, 0),
    )
    if (trail := fresh.trail) is not None:
        episodes = np.arange(len(trail))[which][:, None]
        tiles = fresh.state[which].reshape(len(episodes), fresh.state[0].size) % trail.shape[2]
        trail[episodes, np.arange(trail.shape[1]), tiles] = STOOD
    return fresh


def _put(array: Any, where: Any, value: Any) -> Any:
    if array is not None:
        array = array.copy()
        array[where] = value
    return array


def step(
    tables: Tables,
    origin: Array,
    now: EpisodeState,
    actions: Array,
    luck: Luck,
    pays_only_ends: bool = False,
) -> tuple[EpisodeState, Array]:
    """For one agent on each lake: the episodes after their actions, and the rewards.

    `pays_only_ends`, as `CompiledLakes` knows it, spares a large batch its worst cache misses.
    """
    places = origin + now.state
    way, spare = aim(tables, places, actions, luck)
    state, extra, cut = land(tables, places, way, spare)
    if (idle := now.over.nonzero()[0]).size:
        state[idle] = now.state[idle]
    arrival = origin + state
    ends = look_up(tables.terminal, arrival)
    if pays_only_ends and len(ends) >= _LARGE_BATCH:
        reward, paid = np.zeros(len(ends)), ends.nonzero()[0]
        reward[paid] = look_up(tables.reward, arrival[paid])
    else:
        reward = look_up(tables.reward, arrival)
    if extra is not None:
        reward += extra
    if idle.size:
        reward[idle] = 0
    wins = None if now.won is None else look_up(tables.success, arrival)
    return after(tables, now, actions, Move(way, state, reward, ends, cut), wins), reward


def aim(tables: Tables, places: Array, actions: Array, luck: Luck) -> tuple[Array, Any]:
    """The direction that each of the agents' own actions really takes, and its event's uniform."""
    if tables.action is not None:
        actions = tables.action.take(places // tables.tiles.shape[1] * 4 + actions)
    if tables.slip.is_random or tables.events > 1:
        return luck(tables, places, actions)
    return actions, None


def land(tables: Tables, places: Array, ways: Array, spare: Any) -> tuple[Array, Any, Any]:
    """The states that moves end in, the pay for the moves themselves, and `move_ends`.

    `ways` are directions, plus `BLOCKED` for a blocked move. `spare` is a uniform for each event,
    or a function that picks events from their chances. The last two results may be None.
    """
    if tables.event_state is None:
        moves = _FOUR * places
        moves += ways
        pay = None if tables.move_reward is None else look_up(tables.move_reward, moves)
        return look_up(tables.next_state, moves).astype(np.intp), pay, None
    moves = tables.event_state.shape[2] * places + ways
    if tables.events > 1:
        chances = tables.event_chance.reshape(-1, tables.events).take(moves, axis=0)
        moves = moves * tables.events + (
            spare(chances) if callable(spare) else events_by(spare, chances)
        )
    state = tables.event_state.take(moves).astype(np.intp)
    return state, tables.event_reward.take(moves), tables.event_ends.take(moves)


def after(
    tables: Tables, now: EpisodeState, actions: Array, move: Move, wins: Any, blocked: Any = False
) -> EpisodeState:
    """Notes a move. `wins` says who is on a tile of success, if `won` is kept."""
    over, won, trail = now.over | move.ends, now.won, now.trail
    if move.cut is not None:
        over |= move.cut
    if won is not None:
        won = won | (wins > (now.over if move.cut is None else now.over | move.cut))
    if trail is not None:
        movers, area, trail = np.flatnonzero(~(now.over | blocked)), tables.area, trail.copy()
        first = movers // (now.state[0].size // trail.shape[1]) * area  # of each one's trail
        ahead = neighbours(tables.shape)[now.state.take(movers) % area, move.direction.take(movers)]
        trail.reshape(-1)[first + ahead] |= TOUCHED
        trail.reshape(-1)[first + move.state.take(movers) % area] = STOOD
    action, reward = (None, None) if now.action is None else (actions.copy(), move.reward.copy())
    return EpisodeState(
        move.state, over, now.time + _ONE, action, reward, won, trail, now.claimed, now.in_trial
    )


def within_trial(
    world: World, before: EpisodeState, now: EpisodeState, starts: Callable[[Array], Array]
) -> EpisodeState:
    """A `step` from `before` to `now`, as one of a trial.

    Running out of time ends an episode, and one that was over begins the next at `starts(which)`.
    """
    assert world.trial_episodes is not None
    last, numbers = world.trial_episodes - 1, before.in_trial
    if world.time_limit is not None:
        now = now._replace(over=now.over | (now.time >= world.time_limit))
    if len(resting := np.flatnonzero(moves_on := before.over & (numbers < last))):
        now = reset(now, resting, starts(resting))._replace(in_trial=numbers + moves_on)
    return now


def endings(world: World, now: EpisodeState) -> tuple[Array, Array]:
    """New masks of who has terminated, and of the episodes out of time. A trial ends as a whole."""
    if world.trial_episodes:
        return now.over & (now.in_trial == world.trial_episodes - 1), np.zeros_like(now.over)
    limit = world.time_limit
    return now.over.copy(), np.zeros(len(now.time), bool) if limit is None else now.time >= limit


def view(tables: Tables, rows: Array, now: EpisodeState, slots: Any = ALL) -> View:
    """On shared lakes, `slots` picks some of the (episode, agent) places, in flat order."""
    state, trail, company = now.state, now.trail, None
    if state.ndim == 1:
        trail = None if trail is None else trail[:, 0]
    else:
        envs, agents = np.divmod(np.arange(state.size) if slots is ALL else slots, state.shape[1])
        tiles = state if tables.modes == 1 else state % tables.area
        company, rows = Company(tiles, ~now.over, now.claimed, envs, agents), rows.take(envs)
        trail = None if trail is None else trail[envs, agents if trail.shape[1] > 1 else 0]
    seen = View(tables, rows, state.reshape(-1)[slots], trail, company)
    if now.action is not None:
        seen.last_action, seen.last_reward = now.action.ravel()[slots], now.reward.ravel()[slots]
    return seen


def scene_of(world: World, lake: Lake, now: EpisodeState) -> Scene:
    """Of a single episode. Fog covers what no agent has seen, and claimed goals pay 0."""
    hidden: Any = None
    if now.trail is not None:
        hidden = world.stack.hidden(view(lake.tables, np.zeros(1, np.intp), now))
    meanings = range(4) if lake.tables.action is None else lake.tables.action[0].tolist()
    actions = [-1] * now.state.size if now.action is None else now.action.ravel().tolist()
    headings = [None if action < 0 else meanings[action] for action in actions]
    agents = tuple(zip(now.state.ravel().tolist(), headings, strict=True))
    scene = lake.scene(agents, None if hidden is None else hidden.all(axis=0))
    if now.claimed is None or not now.claimed.any():
        return scene
    low, high = scene.goal_range
    values = {**scene.goal_values, **dict.fromkeys(np.flatnonzero(now.claimed).tolist(), 0.0)}
    return replace(scene, goal_values=values, goal_range=(min(low, 0.0), max(high, 0.0)))


def observe(world: World, tables: Tables, rows: Array, now: EpisodeState, slots: Any = ALL) -> Any:
    """What each agent sees, with the axes of `now.state`, or one axis for the `slots`."""
    if not world.stack.observes:
        seen = now.state
        if tables.observation is not None:
            seen = tables.observation.take((rows * tables.tiles.shape[1] + seen.T).T)
        return (seen if slots is ALL else seen.take(slots)).astype(np.int64)
    seen = world.stack.observe(view(tables, rows, now, slots))
    if world.shows_episode_over:
        return appended(seen, now.over[:, None])
    if now.state.ndim == 1 or slots is not ALL:
        return seen
    return each(lambda array: array.reshape(*now.state.shape, *array.shape[1:]), seen)
