"""A contract test for your own layers."""

import copy
import difflib
import inspect
import json
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env, data_equivalence

from pfl.core.model.grid import GOAL, ICE, Array
from pfl.core.model.moves import Moves
from pfl.core.model.observations import one_by_one
from pfl.core.model.tables import Tables
from pfl.core.model.view import STOOD, View
from pfl.core.solve.routes import UNREACHABLE, reachable, start_hops
from pfl.core.stack.answers import answer_of
from pfl.core.stack.dynamics import compile_tables
from pfl.core.stack.hooks import ROLES
from pfl.core.stack.layer import Layer, arguments_of
from pfl.core.wrapped import core_of, world_of
from pfl.preset import LAKE_ENV_ID
from pfl.wrappers import EmitQStar

__all__ = ["check_layer"]

_LAKES, _MOMENTS = 24, 512
_PLAIN = (int, float, str, list, dict, set, np.ndarray)
Wrap = Callable[[gym.Env[Any, Any]], Layer]


def check_layer(
    layer: Callable[..., Layer], core_settings: Mapping[str, Any] | None = None, **arguments: Any
) -> None:
    """Raises `AssertionError`, naming the broken promise, unless the layer keeps the contract.

    It checks that the hooks are spelt right, pure and independent of the batch, that slips and
    events have chances, that modes and observations stay in their bounds, that every reward can be
    paid, that `letters`, `keeps_routes` and `valid_on_terrain` are true, that the shared hooks
    leave a lone agent alone, that the spec and the blueprint rebuild the same lakes, and that
    Gymnasium's `check_env` passes.

    Args:
        layer: A `pfl.Layer` subclass, or a function from an env to the layer around it.
        core_settings: Arguments for the `pfl.LakeEnv` beneath it.
        **arguments: Passed to `layer`.
    """
    settings = {"map_seed": 0, **(core_settings or {})}

    def wrap(env: gym.Env[Any, Any]) -> Layer:
        return layer(env, **arguments)

    name = wrap(_core(settings)).name
    for check in (
        _spelling,
        _hooks,
        _declarations,
        _rewards,
        _routes,
        _sharing,
        _features,
        _observations,
        _spec,
        _blueprint,
        _gymnasium,
    ):
        try:
            with warnings.catch_warnings(action="ignore"):
                check(wrap, settings)
        except (AssertionError, AttributeError, ValueError, TypeError) as error:
            raise AssertionError(f"{name} breaks the layer contract: {error}") from error


def _core(settings: Mapping[str, Any]) -> gym.Env[Any, Any]:
    return gym.make(LAKE_ENV_ID, **settings).unwrapped


def _require(condition: object, promise: str) -> None:
    if not condition:  # not `assert`, which python -O removes
        raise AssertionError(promise)


def _lakes(env: gym.Env[Any, Any], numbers: Any = None) -> Any:
    world = world_of(env)
    if numbers is None:
        numbers = range(_LAKES if world.modes == 1 else min(max(world.batch_size, 4), _LAKES))
    return world.compile(numbers)


def _contents(lakes: Any) -> list[Any]:
    return [*lakes.arrays(), *_slips(lakes.tables)]


def _slips(tables: Tables) -> list[Array]:
    shape = len(tables.tiles) * tables.modes, 4, 4
    return [np.resize(tables.slip.per_lake(letter), shape) for letter in tables.letters]


def _spelling(wrap: Wrap, settings: Mapping[str, Any]) -> None:
    """A name that is nearly one of the protocol's, and that none of the layer's own code uses."""
    kinds = [kind for kind in type(wrap(_core(settings))).__mro__ if kind not in Layer.__mro__]
    members = {name: value for kind in kinds for name, value in vars(kind).items()}
    functions = [inspect.unwrap(value) for value in members.values() if inspect.isfunction(value)]
    used = {name for function in functions for name in _names_in(function.__code__)}
    protocol = {"attached", "priority", *(name for role in ROLES for name in vars(role))}
    free = [name for name in protocol - members.keys() if not name.startswith("_")]
    for name, value in members.items():
        if not (hasattr(Layer, name) or name in used or name[0] == "_" or type(value) is property):
            for meant in difflib.get_close_matches(name, free, n=1, cutoff=0.75):
                raise AssertionError(f"nothing reads its {name}: did you mean {meant}?")


def _names_in(code: Any) -> set[str]:
    return set(code.co_names).union(*map(_names_in, filter(inspect.iscode, code.co_consts)))


def _hooks(wrap: Wrap, settings: Mapping[str, Any]) -> None:
    env = wrap(_core(settings))
    [own] = (vars(layer) for layer in core_of(env).world.layers if layer.name == env.name)
    before = {k: copy.copy(v) for k, v in own.items() if isinstance(v, _PLAIN)}
    lakes = _lakes(env)
    for again in (_lakes(env), _lakes(wrap(_core(settings)))):
        _require(
            data_equivalence(_contents(lakes), _contents(again), exact=True),
            "its hooks are not pure: the same lakes came out differently. Draw only from `noise`",
        )
    for name, value in before.items():
        unchanged = data_equivalence(value, own[name], exact=True)
        _require(unchanged, f"its hooks are not pure: they changed self.{name}")
    for rows in ([0], [1], [len(lakes) - 1], [row % len(lakes) for row in (7, 3, 12)]):
        _require(
            data_equivalence(_contents(_lakes(env, rows)), _contents(lakes.take(np.array(rows)))),
            "a lake depends on its batch. Draw for every lake and tile, and treat each row alone",
        )


def _declarations(wrap: Wrap, settings: Mapping[str, Any]) -> None:
    env = wrap(_core(settings))
    lakes = _lakes(env)
    undeclared = set(lakes.tables.tiles.tobytes().decode()) - set(lakes.stack.letters)
    _require(not undeclared, f"it paints {sorted(undeclared)}, which `letters` does not list")
    low, high = core_of(env).world.goal_range
    goal_pay = lakes.tables.reward[lakes.tables.tiles == GOAL]
    within = low <= goal_pay.min() and goal_pay.max() <= high
    _require(within, f"its goals pay outside [{low}, {high}]: declare the bounds in `pays`")
    stray = set(env.must_reach) - set(env.letters)
    _require(not stray, f"its must_reach has {sorted(stray)}, which `letters` does not list")
    placed, tables = lakes.layouts(np.arange(len(lakes))), lakes.tables
    _require(
        np.array_equal(tables.tiles[:, : tables.area], placed.tiles),
        "its board_in_mode changes mode 0, which must be the lake as `place` left it",
    )
    if (
        env.valid_on_terrain or lakes.stack.has_modes(env) or env.implements("move_ends")
    ) and not world_of(env).fixed:
        _require(
            (start_hops(tables)[1] < UNREACHABLE).all(),
            "it sets valid_on_terrain or keeps_routes, but cuts a start off its goals",
        )


def _rewards(wrap: Wrap, settings: Mapping[str, Any]) -> None:
    """A letter that pays otherwise than all the ice around it, though no move ever ends on it."""
    tables = _lakes(wrap(_core(settings))).tables
    arrivals = tables.outcomes(np.flatnonzero(reachable(tables) & ~tables.terminal)).arrival
    ice, reward = tables.tiles == ICE, tables.reward
    low = reward.min(axis=1, where=ice, initial=np.inf, keepdims=True)
    high = reward.max(axis=1, where=ice, initial=-np.inf, keepdims=True)
    special = (reward != 0) & (reward != low) & (low >= high)
    for code in np.setdiff1d(tables.tiles[special], tables.tiles.take(arrivals)):
        raise AssertionError(
            f"its reward on {chr(code)!r} can never be paid, as no move ends there: the tile is "
            "solid, sends the agent on, or is repainted. Pay in move_reward, where "
            "moves.at_entered looks up the tile that a move goes into"
        )


def _routes(wrap: Wrap, settings: Mapping[str, Any]) -> None:
    env = wrap(_core(settings))
    if not env.keeps_routes:
        return
    lakes = _lakes(env)
    stack, tables, area = lakes.stack, lakes.tables, lakes.tables.area
    others = stack.without([env.name])
    without = compile_tables(others, lakes.layouts(np.arange(len(lakes))))
    # Each of the stack's modes, as the other layers alone would number it.
    modes = np.arange(stack.modes)
    theirs = sum(
        (stack.mode_of(one, modes) * others.stride(one) for one in others.stateful), 0 * modes
    )
    states = (theirs[:, None] * area + np.arange(area)).ravel()
    kept = np.array_equal(without.next_state[:, states], states[tables.next_state])
    kept &= np.array_equal(without.terminal[:, states], tables.terminal)
    kept &= np.array_equal(without.success[:, states], tables.success)
    if env.implements("move_ends"):  # a risk leaves a route open, and a certain end does not
        kept &= np.array_equal(_sure_ends(without)[:, states], _sure_ends(tables))
    if not (others.layers or stack.landscaper or lakes.redrawn.any()):
        plain = _lakes(_core(settings), range(len(lakes))).tables
        kept &= np.array_equal(plain.terminal, without.terminal)
    _require(
        kept, "it sets keeps_routes, but changes where moves lead, or which end or win the episode"
    )


def _sure_ends(tables: Tables) -> Array:
    """(lake, state, direction) mask of the moves that `move_ends` ends whatever the event."""
    if tables.event_state is None:
        return np.zeros(tables.next_state.shape, bool)
    certain = (tables.event_ends | (tables.event_chance == 0)).all(axis=3)
    return certain & ~tables.terminal[..., None]


def _sharing(wrap: Wrap, settings: Mapping[str, Any]) -> None:
    env = wrap(_core(settings))
    for hook in filter(env.implements, ("shared_mode", "shared_reward")):
        lakes = _lakes(env)
        for agents in (1, 3):
            rows, moves = _some_moves(env, lakes, agents)
            answer = _treats_rows_alone(
                hook, partial(_shared_answer, env, hook, lakes, rows, moves)
            )
            _require(
                agents > 1 or (answer == (moves.alone if hook == "shared_mode" else 0)).all(),
                f"its {hook} treats one agent on a shared lake otherwise than the single env does",
            )


def _shared_answer(
    layer: Layer, hook: str, lakes: Any, rows: Array, moves: Moves, part: slice
) -> Array:
    some: dict[str, Any] = {k: v[part] for k, v in vars(moves).items() if np.ndim(v)}
    shape = some["reached"].shape
    answer = answer_of(layer, hook, lakes.layouts(rows[part]), Moves(**some), shape)
    return np.broadcast_to(answer, shape)


def _some_moves(layer: Layer, lakes: Any, agents: int) -> tuple[Array, Moves]:
    """Rows of `lakes`, and on each the moves of some agents that stand together."""
    tables, (rows, states) = lakes.tables, _some_states(lakes.tables)
    before = np.repeat(states[:, None], agents, axis=1)
    direction = np.random.default_rng(0).integers(4, size=before.shape)
    after = tables.next_state[rows[:, None], before, direction]
    (mode, alone), (tile, reached) = np.divmod([before, after], tables.area)
    mode, alone = lakes.stack.mode_of(layer, mode), lakes.stack.mode_of(layer, alone)
    playing = np.ones(tile.shape, bool)
    return rows, Moves(mode, tile, direction, reached, alone=alone, playing=playing)


def _some_states(tables: Tables) -> tuple[Array, Array]:
    """The rows and states of a sample of the places where an agent may have to act."""
    places = np.flatnonzero(reachable(tables) & ~tables.terminal)
    return np.divmod(np.random.default_rng(0).choice(places, _MOMENTS), tables.tiles.shape[1])


def _treats_rows_alone(hook: str, ask: Callable[[slice], Array]) -> Array:
    """Returns what `ask` gives for all rows."""
    whole = np.array(ask(slice(None)))
    _require(np.array_equal(whole, ask(slice(None))), f"its {hook} is not pure")
    for part in (slice(1), slice(1, 2), slice(None, 2, -1)):
        _require(
            np.allclose(whole[part], ask(part)),
            f"its {hook} depends on the batch. Treat each row alone",
        )
    return whole


def _features(wrap: Wrap, settings: Mapping[str, Any]) -> None:
    env = wrap(_core(settings))
    if not env.implements("features"):
        return
    _require(env.implements("feature_bounds"), "it has features, but no feature_bounds")
    lakes = _lakes(env)
    tables, (rows, states) = lakes.tables, _some_states(lakes.tables)
    actions = np.random.default_rng(0).integers(-1, 4, len(rows))
    rewards = np.where(actions < 0, 0, tables.reward[rows, states])
    trail = np.uint8(STOOD) * (states[:, None] % tables.area == np.arange(tables.area))

    def ask(part: slice) -> Array:
        view = View(tables, rows[part], states[part], trail[part] if lakes.stack.hiders else None)
        view.letters = lakes.stack.letters
        if env.reads_last_step:
            view.last_action, view.last_reward = actions[part], rewards[part]
        values, shape = np.asarray(lakes.stack.features(env, view)), (len(view.state), len(bounds))
        _require(values.shape == shape, f"its features have the shape {values.shape}, not {shape}")
        return values

    bounds = np.reshape(env.feature_bounds(None), (-1, 2)).astype(np.float32)
    values = _treats_rows_alone("features", ask).astype(np.float32)
    _require(
        ((bounds[:, 0] <= values) & (values <= bounds[:, 1])).all(),
        "its features leave their feature_bounds",
    )


def _observations(wrap: Wrap, settings: Mapping[str, Any]) -> None:
    env = wrap(_core(settings))
    lakes = _lakes(env)
    if not env.implements("observe") or lakes.stack.observes_hidden:
        return
    (rows, states), space = _some_states(lakes.tables), env.observation_space

    def ask(part: slice) -> Any:
        view = View(lakes.tables, rows[:32][part], states[:32][part])
        view.last_action, view.last_reward = -np.ones_like(view.state), 0.0 * view.state
        return lakes.stack.observe(view)

    def flat(part: slice) -> Array:
        return np.array([gym.spaces.flatten(space, one) for one in one_by_one(ask(part))])

    inside = all(one in space for one in one_by_one(ask(slice(None))))
    _require(inside, "its observations are not in its space")
    _treats_rows_alone("observe", flat)


def _spec(wrap: Wrap, settings: Mapping[str, Any]) -> None:
    env = wrap(_core(settings))
    parameters = list(inspect.signature(type(env)).parameters.values())
    _require(parameters[0].name == "env", "its first argument must be called `env`")
    named = [p.name for p in parameters[1:] if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    lost = [name for name in named if name not in arguments_of(env)]
    _require(not lost, f"its spec lacks {lost}: pass every argument on to super().__init__")
    assert env.spec is not None
    spec = EnvSpec.from_json(env.spec.to_json())
    # The class itself stands in for its entry point, so that it need not be importable.
    *beneath, own = spec.additional_wrappers
    spec.additional_wrappers = tuple(beneath)
    rebuilt = type(env)(gym.make(spec), **(own.kwargs or {}))
    same = data_equivalence(_contents(_lakes(env)), _contents(_lakes(rebuilt)), exact=True)
    _require(same, "its spec, after a trip through JSON, builds other lakes")


def _blueprint(wrap: Wrap, settings: Mapping[str, Any]) -> None:
    lakes = _lakes(wrap(_core(settings)))
    if lakes.stack.chooser:
        return  # it cannot sit on a fixed map
    for row in range(4):
        lake = lakes.lake(row)
        saved = json.loads(json.dumps(lake.blueprint()))
        rebuilt = core_of(wrap(_core({"fixed_map": saved, "map_seed": row + 1}))).lake
        _require(
            rebuilt == lake
            and data_equivalence(rebuilt.tables.arrays(), lake.tables.arrays())
            and data_equivalence(_slips(rebuilt.tables), _slips(lake.tables)),
            "its blueprint rebuilds another lake. Give it a blueprint_key, `save` and `load`",
        )


def _gymnasium(wrap: Wrap, settings: Mapping[str, Any]) -> None:
    env: gym.Env[Any, Any] = wrap(_core({**settings, "render_mode": "rgb_array"}))
    if not any(isinstance(layer, EmitQStar) for layer in core_of(env).layers):
        env = EmitQStar(env)
    check_env(env, skip_render_check=True, skip_close_check=True)
    env.render()
    core_of(env).lake.rules()
