"""The settings of a run, other than its lake and its seed."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pfl.core import checks
from pfl.core.limits import MAX_ENVS, MAX_TEST_MAPS, MAX_TRAINING_STEPS
from pfl.experiments._described import callables_in, described
from pfl.experiments.train._algorithms import ALGORITHMS, Defaults, batch_size_for

Learner = Callable[..., Any]  # (make_env, seed, steps, **hyperparameters) -> a policy
_LEARNER_FORM = "a function of (make_env, seed, steps) that returns a policy"
_LEARNER_STEPS = 200_000
_RECORDED = ("algorithm", "steps", "n_envs", "test_maps", "hyperparameters", "learner")
_SET_BY_US = ("env", "seed", "device", "_init_setup_model")
_SCHEDULED = ("learning_rate", "clip_range", "clip_range_vf")
# SB3 takes any number for these, and then fails obscurely or learns nothing.
_COUNTS = ("n_steps", "n_epochs", "batch_size", "buffer_size", "target_update_interval")
_SHARES = ("gamma", "gae_lambda", "tau", "exploration_initial_eps", "exploration_final_eps")


@dataclass(frozen=True)
class Training:
    """`algorithm` and `n_envs` are None where a user's `learner` takes the place of SB3."""

    algorithm: str | None
    steps: int
    n_envs: int | None
    test_maps: int
    hyperparameters: dict[str, Any]
    defaults: Defaults  # that filled in what was not given
    learner: Learner | None = None

    @classmethod
    def checked(
        cls,
        algorithm: str = "ppo",
        steps: int | None = None,
        n_envs: int | None = None,
        test_maps: int = 1000,
        hyperparameters: Mapping[str, Any] | None = None,
        defaults: Defaults | None = None,
        learner: Learner | None = None,
    ) -> Training:
        """Fills in what is None from `defaults`, or else from today's."""
        given = dict(hyperparameters or {})
        test_maps = checks.integer("test_maps", test_maps, 1, MAX_TEST_MAPS)
        steps = None if steps is None else checks.integer("steps", steps, 1, MAX_TRAINING_STEPS)
        if learner is not None:
            if algorithm != "ppo" or n_envs is not None:
                raise ValueError("algorithm and n_envs are SB3's, so leave them out with a learner")
            _check_learner(learner, given)
            return cls(None, steps or _LEARNER_STEPS, None, test_maps, given, {}, learner)

        algorithm = _known(algorithm)
        recorded = (defaults or {}).get(algorithm, {})
        usual = replace(ALGORITHMS[algorithm], **recorded)
        steps = steps or usual.steps
        n_envs = usual.envs_for(steps) if n_envs is None else n_envs
        n_envs = checks.integer("n_envs", n_envs, 1, MAX_ENVS)
        values = _merged(usual.hyperparameters, given)
        _check_hyperparameters(algorithm, values)
        if values.get("batch_size", 0) is None:
            values["batch_size"] = batch_size_for(n_envs * values["n_steps"])
        return cls(algorithm, steps, n_envs, test_maps, values, {algorithm: recorded})

    @classmethod
    def from_record(cls, settings: Mapping[str, Any]) -> Training:
        """Enough to score by. Classes and functions stand as their names."""
        return cls(**{name: settings.get(name) for name in _RECORDED}, defaults={})  # type: ignore[arg-type]

    @property
    def label(self) -> str:
        return (self.algorithm or "").upper() or described(self.learner)

    def record(self) -> dict[str, Any]:
        return {name: described(getattr(self, name)) for name in _RECORDED}

    def code(self) -> dict[str, Any]:
        """What may hold a user's code, by the name that a message gives it."""
        own = {f"the learner {self.label}": self.learner} if self.learner else {}
        return own | callables_in(self.hyperparameters)


def with_policy(hyperparameters: Mapping[str, Any] | None, policy: Any) -> dict[str, Any]:
    """The policy is one more argument of the algorithm, and is recorded and varied as one."""
    return {**(hyperparameters or {}), **({} if policy is None else {"policy": policy})}


def hyperparameter_names(algorithm: str, learner: Learner | None) -> list[str]:
    if learner is None:
        return list(_parameters(_known(algorithm)))
    if not callable(learner):
        checks.refuse("learner", learner, _LEARNER_FORM)
    parameters = list(inspect.signature(learner).parameters.values())[3:]
    return [p.name for p in parameters if p.kind is not p.VAR_KEYWORD]


def takes_any_name(learner: Learner | None) -> bool:
    parameters = inspect.signature(learner).parameters.values() if learner else ()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def sb3_arguments(training: Training, slots: int) -> dict[str, Any]:
    """Turns the schedules and activations that are given as text into what SB3 takes."""
    from stable_baselines3.common.utils import LinearSchedule
    from torch import nn

    arguments = dict(training.hyperparameters)
    # SB3 reads a schedule after each rollout, so one that fell to 0 would waste the last.
    floor = min(1, arguments.get("n_steps", 1) * slots / training.steps) / 2
    for name in _SCHEDULED:
        if isinstance(arguments.get(name), str):
            first = _first_value(name, arguments[name])
            arguments[name] = LinearSchedule(first, first * floor, 1 - floor)
    network = arguments["policy_kwargs"] = dict(arguments.get("policy_kwargs") or {})
    if isinstance(activation := network.get("activation_fn"), str):
        known = {option.lower(): option for option in nn.modules.activation.__all__}
        if (short := activation.rpartition(".")[2].lower()) not in known:
            raise ValueError(checks.unknown_name("activation_fn", activation, known))
        network["activation_fn"] = getattr(nn, known[short])
    return arguments


def _known(algorithm: str) -> str:
    return checks.choice("algorithm", str(algorithm).lower(), tuple(ALGORITHMS))


def _merged(usual: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`policy_kwargs` merge key by key, and "policy_kwargs.net_arch" sets one of them."""
    values = {**usual, **{name: v for name, v in given.items() if "." not in name}}
    own = given.get("policy_kwargs") or {}
    if not isinstance(own, Mapping):
        checks.refuse("policy_kwargs", own, "a mapping, such as {net_arch: [64, 64]}")
    # A user's own policy class knows best what it takes.
    network = {} if callable(given.get("policy")) else dict(usual.get("policy_kwargs", {}))
    network |= own
    for name, value in given.items():
        if name.startswith("policy_kwargs."):
            network[name.removeprefix("policy_kwargs.")] = value
        elif "." in name:
            values[name] = value  # to be refused by name
    if network or "policy_kwargs" in usual:
        values["policy_kwargs"] = network
    return values


def _parameters(algorithm: str) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(ALGORITHMS[algorithm].load()).parameters
    return {name: value for name, value in parameters.items() if name not in _SET_BY_US}


def _check_hyperparameters(algorithm: str, values: Mapping[str, Any]) -> None:
    known = _parameters(algorithm)
    for name, value in values.items():
        if name not in known:
            raise ValueError(checks.unknown_name(f"{algorithm} hyperparameter", name, known))
        if name in _SCHEDULED and isinstance(value, str):
            _first_value(name, value)
        elif name in _SCHEDULED and callable(value):
            continue
        elif known[name].annotation is int:
            if not (name == "batch_size" and value is None and "n_steps" in values):
                checks.integer(name, value, 1 if name in _COUNTS else None)
        elif name in _SHARES:
            checks.probability(name, value)
        elif type(known[name].default) is float:
            checks.number(name, value)


def _first_value(name: str, schedule: str) -> float:
    if not re.fullmatch(r"lin_(\d+\.?\d*|\.\d+)(e-?\d{1,2})?", schedule, re.ASCII):
        checks.refuse(name, schedule, "a number, a schedule, or like lin_3e-3 to fall from it")
    return float(schedule.removeprefix("lin_"))


def _check_learner(learner: Any, hyperparameters: Mapping[str, Any]) -> None:
    known = hyperparameter_names("", learner)
    for name in () if takes_any_name(learner) else sorted(hyperparameters.keys() - known):
        raise ValueError(checks.unknown_name(f"argument of {described(learner)}", name, known))
    try:
        inspect.signature(learner).bind_partial(None, 0, 0, **hyperparameters)
    except TypeError as error:
        name = described(learner)
        raise ValueError(f"the learner {name} must be {_LEARNER_FORM}: {error}") from None
