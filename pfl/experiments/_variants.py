"""The variants of a study: each point of a sweep, with each layer removed or added."""

import inspect
import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from pfl._io.runs import as_recorded
from pfl.core import checks
from pfl.core.limits import MAX_STUDY_RUNS
from pfl.experiments._fingerprint import described
from pfl.experiments._recipe import AddLayer, LakeSource, Recipe
from pfl.experiments._run import Run
from pfl.experiments._training import Training, hyperparameter_names, takes_any_name
from pfl.preset import setting_names

Sweep = Mapping[str, Iterable[Any]]
_TRAINING = ("steps", "n_envs", "algorithm")
_NOT_RULES = ("stack", "render_mode", "settings")
# The preset refuses settings without effect, so these go at a point where their feature is off.
_DEPENDANTS = {
    ("coin_count", 0): ("coin_reward",),
    ("fog_of_war", False): ("fog_radius", "observe_fog"),
    ("maps", None): ("map_weights",),
    ("observation", "index"): ("view_radius", "observe_fog"),
    ("observation", "grid"): ("view_radius",),
    ("observation", "pixels"): ("view_radius",),
    ("regenerate_on_reset", False): ("num_maps", "first_map", "maps", "map_weights"),
}


@dataclass(frozen=True)
class Variant:
    name: str
    run: Run  # with seed 0
    values: Mapping[str, Any]  # of the varied settings, as they are recorded
    change: str  # "base", "without Sleighs", ...


@dataclass(frozen=True)
class Design:
    """A study's arguments as they were given, so that a varied one can take the place of each."""

    lake: LakeSource
    layers: tuple[AddLayer, ...]
    training: Mapping[str, Any]  # arguments of `Training.checked`
    shared: Mapping[str, Any] | None

    def run(self, point: Mapping[str, Any]) -> Run:
        """The run of seed 0, at one point of a sweep."""
        settings = self._settings()
        recipe = self._recipe({name: value for name, value in point.items() if name in settings})
        parts: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, value in point.items():
            kind = self._kind_of(name, recipe, point.get("algorithm", self.training["algorithm"]))
            parts[kind]["n_agents" if name == "agents" else name] = value
        if parts["game"] and not self.shared and "n_agents" not in parts["game"]:
            rule = next(iter(parts["game"]))
            raise ValueError(f"{rule} is a rule of the shared lake; give a number of agents too")
        for name, value in parts["layer"].items():
            recipe = recipe.changing(*_layer_argument(recipe, name), value)
        hyperparameters = {**self.training["hyperparameters"], **parts["hyperparameters"]}
        arguments = {**self.training, **parts["training"], "hyperparameters": hyperparameters}
        shared = {**(self.shared or {}), **parts["game"]} or None
        return Run(recipe, Training.checked(**arguments), 0, shared)

    def _settings(self) -> list[str]:
        is_built = isinstance(self.lake, gym.Env)
        return [*(Recipe.of(self.lake).core if is_built else setting_names()), "max_episode_steps"]

    def _recipe(self, varied: Mapping[str, Any]) -> Recipe:
        if not isinstance(self.lake, gym.Env):
            settings = {**(self.lake or {}), **varied}
            for (switch, off), dependants in _DEPENDANTS.items():
                if switch in varied and described(varied[switch]) == off:
                    settings = {k: v for k, v in settings.items() if k not in dependants}
            return Recipe.for_learning(settings, self.layers)
        recipe = Recipe.for_learning(self.lake, self.layers)
        core = {**recipe.core, **varied}
        limit = core.pop("max_episode_steps", recipe.time_limit)
        limit = checks.integer("max_episode_steps", limit, 1)
        return Recipe.for_learning(replace(recipe, core=core, time_limit=limit).build())

    def _kind_of(self, name: str, recipe: Recipe, algorithm: str) -> str:
        from pfl.shared_lake_v0 import parallel_env

        learner = self.training["learner"]
        rules = [n for n in inspect.signature(parallel_env).parameters if n not in _NOT_RULES]
        dotted = [f"{kind.name}.{key}" for kind, arguments in recipe.layers for key in arguments]
        known = {
            "lake": self._settings(),
            "training": _TRAINING[:1] if learner else _TRAINING,
            "hyperparameters": hyperparameter_names(algorithm, learner),
            "game": [*rules, "agents"],
            "layer": [*dotted, *(key.rpartition(".")[2] for key in dotted)],
        }
        kind = next((kind for kind, names in known.items() if name in names), None)
        if kind is not None:
            return kind
        if name in setting_names():
            raise ValueError(
                f"{name} is an argument of the preset, and this stack is hand-built; "
                f"vary one of {', '.join(dotted)}"
            )
        if name.startswith("policy_kwargs.") or (takes_any_name(learner) and "." not in name):
            return "hyperparameters"
        every = set(itertools.chain(*known.values()))
        raise ValueError(checks.unknown_name("setting to vary", name, every))


def variants_of(
    design: Design, vary: Sweep | None, remove: Iterable[str] | None, add: Iterable[AddLayer]
) -> list[Variant]:
    """The first is the one that the others are compared with."""
    sweep, add = {name: _values(name, values) for name, values in (vary or {}).items()}, list(add)
    if (size := math.prod(map(len, sweep.values()))) > MAX_STUDY_RUNS:
        checks.refuse("the number of points to vary", size, f"at most {MAX_STUDY_RUNS:,}")
    if remove is None:
        remove = [] if add or sweep else design.run({}).recipe.features()
    remove = list(dict.fromkeys([remove] if isinstance(remove, str) else remove))

    variants = []
    for values in itertools.product(*sweep.values()):
        point = dict(zip(sweep, values, strict=True))
        run, shown = design.run(point), as_recorded(described(point))
        label = [f"{name}={text_of(value)}" for name, value in shown.items()]
        for change, recipe in _changes(run.recipe, remove, add).items():
            name = ", ".join(label + [change] * (change != "base" or not label))
            variants.append(Variant(name, replace(run, recipe=recipe), shown, change))
    if len(variants) == 1:
        raise ValueError(
            "there is nothing to ablate: turn a feature on, such as mirror_prob=0.3, add a layer, "
            "or vary a setting over two values or more"
        )
    for name in sweep:
        _check_effect(name, variants)
    return variants


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _values(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        checks.refuse(f"the values of {name}", values, "a list")
    values = list(itertools.islice(values, MAX_STUDY_RUNS + 1))
    texts = [text_of(value) for value in as_recorded({name: described(values)})[name]]
    if not texts or len(set(texts)) < len(texts):
        checks.refuse(f"the values of {name}", texts, "one or more, no two with the same name")
    return [v.tolist() if isinstance(v, np.generic | np.ndarray) else v for v in values]


def _changes(base: Recipe, remove: list[str], add: list[AddLayer]) -> dict[str, Recipe]:
    changes = {"base": base} | {f"without {name}": base.without(name) for name in remove}
    for layer in add:
        recipe = base.plus(layer)
        name = "with " + " and ".join(new for new in recipe.names if new not in base.names)
        if name in changes:
            raise ValueError(
                f"the variant {name!r} is given twice; put the layer in the base, and vary it"
            )
        changes[name] = recipe
    return changes


def _layer_argument(recipe: Recipe, name: str) -> tuple[str, str]:
    layer, _, argument = name.rpartition(".")
    owners = [k.name for k, given in recipe.layers if argument in given and layer in ("", k.name)]
    if len(owners) > 1:
        options = " or ".join(f"{owner}.{argument}" for owner in owners)
        raise ValueError(f"several layers take {name}; vary {options}")
    return owners[0], argument


def _check_effect(name: str, variants: list[Variant]) -> None:
    """In a grid a setting may be idle at some points, as a slip rate is without mirrors."""
    outcomes: dict[str, set[str]] = {}
    for variant in variants:
        rest = json.dumps([variant.change, {**variant.values, name: None}])
        outcomes.setdefault(rest, set()).add(json.dumps(as_recorded(variant.run.record())))
    if len(outcomes) < len(variants) and all(len(runs) == 1 for runs in outcomes.values()):
        raise ValueError(f"varying {name} has no effect with the other settings")
