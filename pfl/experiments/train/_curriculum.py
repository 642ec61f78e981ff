"""The curriculum of a run: its settings, and its part in SB3's loop."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from pfl.core import checks
from pfl.core.wrapped import core_of
from pfl.oracle import RegretSampler

_NAMED: dict[str, dict[str, Any]] = {
    "regret": {},
    "sampled-regret": {"episodes": 4},
    "learnability": {"score": "learnability"},
    "sampled-learnability": {"score": "learnability", "episodes": 4},
}
_UPDATES, _FEWEST_LAKES, _MOST_LAKES = 20, 8, 500


def checked_curriculum(
    given: str | Mapping[str, Any] | None, env: gym.Env[Any, Any], steps: int
) -> dict[str, Any] | None:
    """Every setting, for the record. None stands for uniform sampling."""
    if not isinstance(given, Mapping):
        if given is None or checks.choice("curriculum", given, ("uniform", *_NAMED)) == "uniform":
            return None
        given = _NAMED[given]
    # Scoring costs in proportion to lakes x states, so this holds it to a share of the training.
    states = core_of(env).world.states
    size = min(max(steps // (_UPDATES * states), _FEWEST_LAKES), _MOST_LAKES)
    settings = {"size": size, "replay": None, "score": "regret", "episodes": None}
    for name in sorted(given.keys() - {*settings, "every"}, key=str):
        raise ValueError(checks.unknown_name("curriculum setting", name, [*settings, "every"]))
    sampler = RegretSampler(env, **{name: given.get(name, v) for name, v in settings.items()})
    every = checks.integer("every", given.get("every", sampler.size * states), 1)
    return {**{name: getattr(sampler, name) for name in settings}, "every": every}


def callback_for(settings: Mapping[str, Any], env: gym.Env[Any, Any], model: Any) -> Any:
    """It keeps its state in `model.pfl_curriculum`, so a checkpoint holds that too."""
    from pfl.sb3 import RegretCallback

    class Saved(RegretCallback):
        def _on_rollout_start(self) -> None:
            updates = len(self.history)
            super()._on_rollout_start()
            if len(self.history) > updates:
                model.pfl_curriculum = {"history": self.history, **self.sampler.state_dict()}

    arguments = {name: value for name, value in settings.items() if name != "every"}
    callback = Saved(RegretSampler(env, **arguments, seed=model.seed), settings["every"])
    if state := getattr(model, "pfl_curriculum", None):
        callback.sampler.load_state_dict(state)
        callback.history = state["history"]
    return callback
