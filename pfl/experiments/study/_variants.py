"""The variants of a study: each point of a sweep, with each layer removed or added."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from pfl._io.runs import as_recorded
from pfl.core import checks
from pfl.core.limits import MAX_STUDY_ROWS, MAX_STUDY_RUNS, MAX_TEST_MAPS
from pfl.experiments._described import described
from pfl.experiments._recipe import AddLayer, LakeSource, Recipe, idle_for_learning
from pfl.experiments.study._runs import key_of
from pfl.experiments.train._run import Run, rule_names
from pfl.experiments.train._training import Training, hyperparameter_names, takes_any_name
from pfl.preset import setting_names

Sweep = Mapping[str, Iterable[Any]]
_TRAINING = ("steps", "n_envs", "algorithm")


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
    trial_episodes: int | None
    kept: frozenset[str] = frozenset()  # settings that stay even at a point where they are idle

    def idle_everywhere(self, points: Sequence[Mapping[str, Any]]) -> dict[str, str]:
        """Messages by name. A setting may well be idle at some points, as a slip rate is."""
        idle = self._idle_at(points[0])
        for point in points[1:]:
            idle = idle and {name: idle[name] for name in self._idle_at(point) if name in idle}
        return idle

    def names_at(self, point: Mapping[str, Any]) -> set[str]:
        """The layers that one point of a sweep has, and all that it could vary."""
        recipe = self._recipe(point)
        return {*recipe.names, *itertools.chain(*self._known(point, recipe).values())}

    def is_fixed_at(self, point: Mapping[str, Any]) -> bool:
        return self._recipe(point).is_fixed

    def run(self, point: Mapping[str, Any], absent: Collection[str] = ()) -> Run:
        """The run of seed 0, at one point of a sweep. It leaves out the settings in `absent`."""
        recipe = self._recipe(point)
        known = self._known(point, recipe)
        parts: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, value in point.items():
            if name not in absent:
                parts[self._kind_of(name, known)]["n_agents" if name == "agents" else name] = value
        if parts["game"] and not self.shared and "n_agents" not in parts["game"]:
            rule = next(iter(parts["game"]))
            raise ValueError(f"{rule} is a rule of the shared lake; give a number of agents too")
        for name, value in parts["layer"].items():
            layer, argument = _layer_argument(recipe, name)
            recipe = recipe.changing(layer, **{argument: value})
        recipe = recipe.in_trials(parts["trial"].get("trial_episodes", self.trial_episodes))
        fixed = {k: v for k, v in self.training["hyperparameters"].items() if k not in absent}
        hyperparameters = {**fixed, **parts["hyperparameters"]}
        arguments = {**self.training, **parts["training"], "hyperparameters": hyperparameters}
        shared = {**(self.shared or {}), **parts["game"]} or None
        return Run(recipe, Training.checked(**arguments), 0, shared)

    def _settings(self) -> list[str]:
        is_built = isinstance(self.lake, gym.Env)
        return [*(Recipe.of(self.lake).core if is_built else setting_names()), "max_episode_steps"]

    def _varied(self, point: Mapping[str, Any]) -> dict[str, Any]:
        return {name: point[name] for name in self._settings() if name in point}

    def _idle_at(self, point: Mapping[str, Any]) -> dict[str, str]:
        if isinstance(self.lake, gym.Env):
            return {}
        return idle_for_learning({**(self.lake or {}), **self._varied(point)}, self.layers)

    def _recipe(self, point: Mapping[str, Any]) -> Recipe:
        varied = self._varied(point)
        if not isinstance(self.lake, gym.Env):
            idle = self._idle_at(point).keys() - self.kept
            settings = {k: v for k, v in {**(self.lake or {}), **varied}.items() if k not in idle}
            return Recipe.for_learning(settings, self.layers)
        recipe = Recipe.for_learning(self.lake, self.layers)
        core = {**recipe.core, **varied}
        limit = core.pop("max_episode_steps", recipe.time_limit)
        limit = checks.integer("max_episode_steps", limit, 1)
        return Recipe.for_learning(replace(recipe, core=core, time_limit=limit).build())

    def _known(self, point: Mapping[str, Any], recipe: Recipe) -> dict[str, Collection[str]]:
        """The names that can be varied, by kind. Where two kinds share one, the first wins."""
        learner = self.training["learner"]
        algorithm = point.get("algorithm", self.training["algorithm"])
        dotted = recipe.layer_arguments()
        return {
            "lake": self._settings(),
            "trial": ["trial_episodes"],
            "training": _TRAINING[:1] if learner else _TRAINING,
            "hyperparameters": hyperparameter_names(algorithm, learner),
            "game": [*rule_names(), "agents"],
            "layer": [*dotted, *(key.rpartition(".")[2] for key in dotted)],
        }

    def _kind_of(self, name: str, known: Mapping[str, Collection[str]]) -> str:
        kind = next((kind for kind, names in known.items() if name in names), None)
        if kind is not None:
            return kind
        if name in setting_names():
            raise ValueError(
                f"{name} is an argument of the preset, and this stack is hand-built; "
                f"vary one of {', '.join(key for key in known['layer'] if '.' in key)}"
            )
        learner = self.training["learner"]
        if name.startswith("policy_kwargs.") or (takes_any_name(learner) and "." not in name):
            return "hyperparameters"
        every = set(itertools.chain(*known.values()))
        raise ValueError(checks.unknown_name("setting to vary", name, every))


def planned(
    design: Design,
    vary: Sweep | None,
    remove: Iterable[str] | None,
    add: Iterable[AddLayer],
    seeds: int,
) -> tuple[list[dict[str, Any]], list[str], list[AddLayer]]:
    """The points of the sweep, and the layers to remove and to add, unless they are too many."""
    if remove is None:
        remove = [] if (add := list(add)) or vary else design.run({}).recipe.features()
    remove, add = list(dict.fromkeys([remove] if isinstance(remove, str) else remove)), list(add)
    points = points_of(vary, runs_each := seeds * (1 + len(remove) + len(add)))
    lakes = 1 if design.is_fixed_at(points[0]) else design.training["test_maps"]
    check_size(len(points) * runs_each, checks.integer("test_maps", lakes, 1, MAX_TEST_MAPS))
    return points, remove, add


def variants_of(
    design: Design, points: list[dict[str, Any]], remove: list[str], add: list[AddLayer]
) -> list[Variant]:
    """The first is the one that the others are compared with."""
    names = [design.names_at(point) for point in points]
    anywhere, variants = set().union(*names), []
    for point, own in zip(points, names, strict=True):
        variants += _variants_at(design, point, anywhere - own, remove, add)
    if len(variants) == 1:
        raise ValueError(
            "there is nothing to ablate: turn a feature on, such as mirror_prob=0.3, add a layer, "
            "or vary a setting over two values or more"
        )
    _check_effects(points[0], variants)
    return variants


def points_of(vary: Sweep | None, runs_each: int) -> list[dict[str, Any]]:
    """The grid, unless it would take too many runs."""
    sweep = {name: _values(name, values) for name, values in (vary or {}).items()}
    if (runs := math.prod(map(len, sweep.values())) * runs_each) > MAX_STUDY_RUNS:
        checks.refuse("seeds x variants", runs, f"at most {MAX_STUDY_RUNS:,}")
    return [dict(zip(sweep, mix, strict=True)) for mix in itertools.product(*sweep.values())]


def check_size(runs: int, lakes: int) -> None:
    if runs * lakes > MAX_STUDY_ROWS:
        checks.refuse("seeds x variants x test_maps", runs * lakes, f"at most {MAX_STUDY_ROWS:,}")


def words_for(settings: Mapping[str, Any]) -> list[str]:
    return [f"{name}={text_of(value)}" for name, value in as_recorded(described(settings)).items()]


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


def _variants_at(
    design: Design, point: dict[str, Any], absent: set[str], remove: list[str], add: list[AddLayer]
) -> list[Variant]:
    """`absent` holds the layers and settings that only other points have."""
    run, shown = design.run(point, absent), as_recorded(described(point))
    label, variants = words_for(point), []
    for change, recipe in _changes(run.recipe, absent, remove, add).items():
        name = ", ".join(label + [change] * (change != "base" or not label))
        own = replace(run, recipe=recipe.without_idle_settings())
        variants.append(Variant(name, own, shown, change))
    return variants


def _changes(
    base: Recipe, absent: set[str], remove: list[str], add: list[AddLayer]
) -> dict[str, Recipe]:
    changes = {"base": base}
    for name in remove:
        changes[f"without {name}"] = base if name in absent else base.without(name)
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


def _check_effects(sweep: Iterable[str], variants: list[Variant]) -> None:
    """In a grid a setting may be idle at some points, as a slip rate is without mirrors."""
    runs = (replace(v.run, recipe=v.run.recipe.without_unseen_fog()) for v in variants)
    records = [key_of(as_recorded(run.record())) for run in runs]
    for name in sweep:
        outcomes: dict[str, set[str]] = {}
        for variant, record in zip(variants, records, strict=True):
            rest = json.dumps([variant.change, {**variant.values, name: None}])
            outcomes.setdefault(rest, set()).add(record)
        if len(outcomes) < len(variants) and all(len(own) == 1 for own in outcomes.values()):
            raise ValueError(f"varying {name} has no effect with the other settings")
