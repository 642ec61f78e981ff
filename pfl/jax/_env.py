"""Reset and step, as look-ups in a pool."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pfl.jax._pool import ENDS, FLAG_BITS, LUCK_BITS, WINS, Params
from pfl.jax._sights import move_number


class State(NamedTuple):
    """One running episode.

    Attributes:
        lake: Its row in the pool: `params.map_index[state.lake]` is the lake's number.
        s: The canonical state, as `LakeEnv.s`.
        time: Steps since the episode began. In a trial, since the inner one did.
    """

    lake: jax.Array
    s: jax.Array
    time: jax.Array
    move: jax.Array  # the last one's `move_number`
    won: jax.Array
    over: jax.Array
    on_lake: jax.Array  # how many episodes, or trials, on this lake came before
    in_trial: Any  # these two are None without `Trials`
    trial_wins: Any


@dataclass(frozen=True, eq=False, repr=False)
class Env:
    """What `export` returns. Its methods are pure and are for one env: `jax.vmap` them for many."""

    default_params: Params
    _observation_space: Any
    _action_space: Any
    _split_done: bool
    name, num_actions = "pfl", 4

    def reset(self, key: jax.Array, params: Params | None = None) -> tuple[Any, State]:
        """Draws a lake from the pool, and a start on it."""
        return _reset(key, params or self.default_params)

    def step(
        self, key: jax.Array, state: State, action: Any, params: Params | None = None
    ) -> tuple[Any, ...]:
        """(observation, state, reward, done, info). Where done, the first two begin an episode."""
        return _step(key, state, action, params or self.default_params, self._split_done)

    def get_obs(self, state: State, params: Params | None = None) -> Any:
        return _observe(state, params or self.default_params)

    def state_info(self, state: State, params: Params | None = None) -> dict[str, jax.Array]:
        """What layers put in `info`, such as `action_mask`, for the state that `reset` gave."""
        return _state_info(state, params or self.default_params)

    def observation_space(self, params: Params | None = None) -> Any:
        return self._observation_space

    def action_space(self, params: Params | None = None) -> Any:
        return self._action_space


@jax.jit
def _reset(key: jax.Array, params: Params) -> tuple[Any, State]:
    for_lake, for_start, *_ = _luck(key)
    state = _begin(_draw_lake(for_lake, params), for_start, params)
    return _observe(state, params), state


@partial(jax.jit, static_argnames="split_done")
def _step(
    key: jax.Array, before: State, action: jax.Array, params: Params, split_done: bool
) -> tuple[Any, ...]:
    if action.shape or before.s.shape or not jnp.issubdtype(action.dtype, jnp.integer):
        raise ValueError(
            f"step takes one state and one integer action, got the shape {before.s.shape} and "
            f"{action.dtype}{list(action.shape)}; use jax.vmap for many envs"
        )
    for_slip, for_lake, for_event, for_start = _luck(key)
    now, reward = _move(before, action.astype(jnp.int32), for_slip, for_event, params)
    episodes = params.trial_episodes or 1
    out_of_time = now.time >= (params.max_steps_in_episode - (episodes - 1)) // episodes
    terminated, truncated, info = now.over, out_of_time, {"success": now.won}
    if params.trial_episodes:
        over = now.over | out_of_time
        now = now._replace(over=over, trial_wins=now.trial_wins + (over & now.won))
        following = _begin(before.lake, for_start, params)._replace(
            on_lake=before.on_lake, in_trial=before.in_trial + 1, trial_wins=before.trial_wins
        )
        now, reward = _where(before.over, (following, 0), (now, reward))
        terminated, truncated = now.over & (now.in_trial == episodes - 1), jnp.zeros_like(over)
        info = {
            "success": now.trial_wins / episodes,
            "episode_over": now.over,
            "episode_in_trial": now.in_trial,
        }
    done = terminated | truncated
    moves_on = done & (now.on_lake + 1 >= params.episodes_per_lake)
    lake = jnp.where(moves_on, _draw_lake(for_lake, params), now.lake)
    fresh = _begin(lake * done, for_start, params)  # all that go on read lake 0, from the cache
    state = _where(done, fresh._replace(on_lake=(now.on_lake + 1) * ~moves_on), now)
    info |= {
        "terminated": terminated,
        "truncated": truncated,
        "map_index": params.map_index[now.lake],
        "final_observation": _observe(now, params),
    }
    ends = (terminated, truncated) if split_done else (done,)
    return _observe(state, params), state, reward, *ends, _state_info(state, params) | info


def _move(
    now: State, action: jax.Array, for_slip: jax.Array, for_event: jax.Array, params: Params
) -> tuple[State, jax.Array]:
    lake, s, states = now.lake, now.s, params.moves.shape[1]
    events = params.event_cuts.shape[3] + 1
    by_place = params.moves.reshape(-1, params.moves.shape[2])
    # In a tight loop of their own, the cache misses of many envs overlap.
    words = jax.lax.optimization_barrier(by_place[(lake * states + s).astype(jnp.uint32)])
    way = _outcome(params.slip_cuts.reshape(-1, 4, 3)[words[0], action], for_slip)
    outcome = way * events + _outcome(params.event_cuts[lake, s, way], for_event)
    arrival, reward = words[1 + 2 * outcome], words[2 + 2 * outcome]
    moved = now._replace(
        s=arrival >> FLAG_BITS,
        time=now.time + 1,
        move=move_number(states, events, s, action, outcome),
        won=now.won | (arrival & WINS > 0),
        over=arrival & ENDS > 0,
    )
    # Compiled code cannot raise, and a wrong action must not pass for a right one.
    is_action = (action >= 0) & (action < 4)
    return moved, jnp.where(is_action, reward.view(jnp.float32), jnp.nan)


def _begin(lake: jax.Array, luck: jax.Array, params: Params) -> State:
    s = params.starts[lake, 1 + luck % params.starts[lake, 0]].astype(jnp.int32)
    zero = 0 * s  # unlike a constant, this has the type of a stepped state under `shard_map`
    count = zero if params.trial_episodes else None
    return State(lake, s, zero, s, zero > 0, zero > 0, zero, count, count)


def _draw_lake(luck: jax.Array, params: Params) -> jax.Array:
    if params.lake_cuts is None:
        return (luck % len(params.map_index)).astype(jnp.int32)
    return jnp.searchsorted(params.lake_cuts, luck, side="right")


def _observe(state: State, params: Params) -> Any:
    if params.sights is None:
        return state.s
    return params.sights.at(state.lake, state.s, state.move, state.over)


def _state_info(state: State, params: Params) -> dict[str, jax.Array]:
    return {name: table[state.lake, state.s] for name, table in params.infos.items()}


def _luck(key: jax.Array) -> list[jax.Array]:
    """Four random numbers from one block of JAX's generator, which costs as much as a move."""
    first, second = jax.random.key_data(jax.random.fold_in(key, 0))[:2]
    words = first, second, _mix(first + _mix(second)), _mix(second + _mix(~first))
    return [word >> 32 - LUCK_BITS for word in words]


def _mix(word: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser."""
    word = (word ^ word >> 16) * jnp.uint32(0x85EBCA6B)
    word = (word ^ word >> 13) * jnp.uint32(0xC2B2AE35)
    return word ^ word >> 16


def _outcome(cuts: jax.Array, luck: jax.Array) -> jax.Array:
    return (luck >= cuts).sum(dtype=jnp.int32)


def _where(condition: jax.Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), chosen, otherwise)
