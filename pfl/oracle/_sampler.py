"""Level replay, by regret or by learnability."""

from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core import checks
from pfl.core.limits import MAX_BUFFERED_LAKES, MAX_SCORED_EPISODES
from pfl.core.model.grid import Array
from pfl.core.model.lake_list import map_indices
from pfl.core.model.noise import Noise
from pfl.core.wrapped import core_of
from pfl.oracle._evaluate import evaluate, exact_evaluation
from pfl.oracle._evaluation import Evaluation
from pfl.oracle._exact import NotMemoryless

_ROUNDING = 1e-9  # a score below this is none
_CATALOGUE = 2**48
_NEW_PER_KEPT = 10  # so that few new lakes are played twice between updates
_USUAL_REPLAY = {"regret": 0.5, "learnability": 0.9}


class RegretSampler:
    """Chooses training lakes for any learner: `envs.set_maps(*sampler.update(policy))`.

    Each update scores the policy on the buffer and on `size` new lakes. Those of highest `score`
    stay, to be replayed in proportion to it, mixed with lakes that are drawn as usual.

    Args:
        env: A single env with the training envs' stack, `map_seed` and `split`. It is only read,
            so it may be the one that trains. New lakes are drawn as it now draws them.
        size: The most lakes in the buffer.
        replay: The share of episodes that are played on the buffer's lakes. By default 0.5 for
            regret, and 0.9 for learnability.
        score: "regret", the best return less the policy's; or "learnability", p(1 - p) for the
            policy's chance of success p.
        episodes: Estimates the policy's scores from so many episodes a lake. By default it is
            exact, and whatever `evaluate` cannot score exactly is refused.
        seed: Seeds the new lakes, and any episodes.

    Attributes:
        buffer: The `map_index` of its lakes, highest score first.
        regret: Of each, at the last update.
        new_regret: The mean over the new lakes that were then scored.
        new_success: Likewise, of the policy's chance of success.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        size: int = 500,
        replay: float | None = None,
        *,
        score: str = "regret",
        episodes: int | None = None,
        seed: int = 0,
    ) -> None:
        self.env, self._world = env, core_of(env).world
        if self._world.fixed:
            raise ValueError("a curriculum chooses among lakes, and a fixed_map is only one")
        if self._world.settings["map_seed"] is None:
            raise ValueError("a curriculum needs a map_seed, so that all envs have the same lakes")
        self.size = checks.integer("size", size, 1, MAX_BUFFERED_LAKES)
        self.score = checks.choice("score", score, tuple(_USUAL_REPLAY))
        replay = _USUAL_REPLAY[self.score] if replay is None else replay
        self.replay = checks.probability("replay", replay)
        if episodes is not None:
            episodes = checks.integer("episodes", episodes, 1, MAX_SCORED_EPISODES // (2 * size))
        self.episodes = episodes
        self._generator = np.random.default_rng(checks.integer("seed", seed))
        self.buffer: Array = np.zeros(0, np.int64)
        self.regret: Array = np.zeros(0)
        self.new_regret = self.new_success = float("nan")

        self._listed = listed = self._world.stack.lake_list
        if listed and (odd := self._world.stack.numbers_of(listed.numbers) != listed.numbers).any():
            raise ValueError(
                f"maps has both lake {listed.numbers[odd][0]} and a blueprint in that place, which "
                "share a map_index; list that lake as a blueprint too, or reorder them"
            )

    def update(self, policy: Any) -> tuple[list[Any], list[float]]:
        """The next `maps` and their `weights`. `policy` is any that `evaluate` takes."""
        new = self._drawn(self.size)
        lakes = np.union1d(self.buffer, new)
        result, new_places = self._evaluated(policy, lakes), lakes.searchsorted(new)
        regret, success = result.regret, result.success
        self.new_regret = float(regret[new_places].mean())
        self.new_success = float(success[new_places].mean())
        scores = regret if self.score == "regret" else success * (1 - success)
        kept = np.lexsort((self._generator.random(len(lakes)), -scores))[: self.size]
        kept = kept[scores[kept] > _ROUNDING]
        self.buffer, self.regret = lakes[kept], regret[kept]

        share = self.replay if len(kept) else 0.0
        new = self._drawn(self.size * _NEW_PER_KEPT)
        replayed = share * scores[kept] / scores[kept].sum()
        weights = np.concatenate([replayed, np.full(len(new), (1 - share) / len(new))])
        return self._as_maps(np.concatenate([self.buffer, new]), weights)

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint needs, as plain data."""
        luck = self._generator.bit_generator.state
        return {"buffer": self.buffer.tolist(), "regret": self.regret.tolist(), "luck": luck}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Goes on from the `state_dict` of a sampler that was built alike."""
        self.buffer, self.regret = np.array(state["buffer"], np.int64), np.array(state["regret"])
        self._generator.bit_generator.state = state["luck"]

    def _evaluated(self, policy: Any, lakes: Array) -> Evaluation:
        if self.episodes:
            seed = int(self._generator.integers(2**62))
            return evaluate(
                policy, self.env, lakes, episodes=self.episodes, seed=seed, sampled=True
            )
        try:
            return exact_evaluation(policy, self.env, lakes)
        except NotMemoryless as reason:
            raise ValueError(
                f"{self.score} cannot be exact here, as {reason}; estimate it with the curriculum "
                f'"sampled-{self.score}", or RegretSampler(episodes=4)'
            ) from None

    def _drawn(self, count: int) -> Array:
        if (chooser := self._world.stack.chooser) is None:
            return self._generator.integers(_CATALOGUE, size=count)
        keys = self._generator.integers(2**64, size=count, dtype=np.uint64)
        numbers = chooser.choose_lakes(Noise(keys, chooser.name, self._world.tiles))
        return np.asarray(map_indices(numbers), np.int64)

    def _as_maps(self, lakes: Array, weights: Array) -> tuple[list[Any], list[float]]:
        """A user's list is only weighted anew: a blueprint's place is its name, and its seed."""
        if not self._listed:
            return lakes.tolist(), weights.tolist()
        distinct, places = np.unique(map_indices(self._listed.numbers), return_index=True)
        entries = self._listed.entries
        by_place = np.bincount(places[distinct.searchsorted(lakes)], weights, len(entries))
        return list(entries), by_place.tolist()
