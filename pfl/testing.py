"""A contract test for your own layers."""

import copy
import inspect
import json
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env, data_equivalence

from pfl.core.dynamics import compile_tables
from pfl.core.grid import GOAL
from pfl.core.layer import Layer, arguments_of
from pfl.core.stack import Stack
from pfl.core.wrapped import core_of, world_of
from pfl.preset import LAKE_ENV_ID
from pfl.wrappers import EmitQStar

__all__ = ["check_layer"]

_LAKES = 24
_PLAIN = (int, float, str, list, dict, set, np.ndarray)
Wrap = Callable[[gym.Env[Any, Any]], Layer]


def check_layer(
    layer: Callable[..., Layer], core_settings: Mapping[str, Any] | None = None, **arguments: Any
) -> None:
    """Raises `AssertionError`, naming the broken promise, unless the layer keeps the contract.

    It checks that the hooks are pure and independent of the batch, that slips are probabilities,
    that `letters` and `keeps_routes` are true, that the spec and the blueprint rebuild the same
    lakes, and that Gymnasium's `check_env` passes.

    Args:
        layer: A `pfl.Layer` subclass, or a function from an env to the layer around it.
        core_settings: Arguments for the `pfl.LakeEnv` beneath it.
        **arguments: Passed to `layer`.
    """
    settings = {"map_seed": 0, **(core_settings or {})}

    def wrap(env: gym.Env[Any, Any]) -> Layer:
        return layer(env, **arguments)

    name = wrap(_core(settings)).name
    for check in (_hooks, _declarations, _spec, _blueprint, _gymnasium):
        try:
            with warnings.catch_warnings(action="ignore"):
                check(wrap, settings)
        except (AssertionError, ValueError, TypeError) as error:
            raise AssertionError(f"{name} breaks the layer contract: {error}") from error


def _core(settings: Mapping[str, Any]) -> gym.Env[Any, Any]:
    return gym.make(LAKE_ENV_ID, **settings).unwrapped


def _require(condition: object, promise: str) -> None:
    if not condition:  # not `assert`, which python -O removes
        raise AssertionError(promise)


def _lakes(env: gym.Env[Any, Any], numbers: Any = range(_LAKES)) -> Any:
    return world_of(env).compile(numbers)


def _contents(lakes: Any) -> list[Any]:
    return [*lakes.arrays(), lakes.tables.chances()]


def _hooks(wrap: Wrap, settings: Mapping[str, Any]) -> None:
    env = wrap(_core(settings))
    before = {k: copy.copy(v) for k, v in vars(env).items() if isinstance(v, _PLAIN)}
    lakes = _lakes(env)
    for again in (_lakes(env), _lakes(wrap(_core(settings)))):
        _require(
            data_equivalence(_contents(lakes), _contents(again), exact=True),
            "its hooks are not pure: the same lakes came out differently. Draw only from `noise`",
        )
    for name, value in before.items():
        unchanged = data_equivalence(value, vars(env)[name], exact=True)
        _require(unchanged, f"its hooks are not pure: they changed self.{name}")
    for rows in ([0], [1], [_LAKES - 1], [7, 3, 12]):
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
    if not env.keeps_routes:
        return
    others = [other for other in lakes.stack.layers if other is not env]
    plain = _lakes(_core(settings)).tables
    without = compile_tables(Stack(others), lakes.layouts(np.arange(_LAKES)))
    _require(
        np.array_equal(without.next_state, lakes.tables.next_state)
        and np.array_equal(without.terminal, lakes.tables.terminal)
        and (others or np.array_equal(plain.terminal, lakes.tables.terminal)),
        "it sets keeps_routes, but changes where moves lead or which tiles end the episode",
    )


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
            rebuilt == lake and data_equivalence(rebuilt.tables.arrays(), lake.tables.arrays()),
            "its blueprint rebuilds another lake. Give it a blueprint_key, `save` and `load`",
        )


def _gymnasium(wrap: Wrap, settings: Mapping[str, Any]) -> None:
    env: gym.Env[Any, Any] = wrap(_core({**settings, "render_mode": "rgb_array"}))
    if not any(isinstance(layer, EmitQStar) for layer in core_of(env).layers):
        env = EmitQStar(env)
    check_env(env, skip_render_check=True, skip_close_check=True)
    env.render()
    core_of(env).lake.rules()
