"""Scores on the test lakes while a model trains."""

import time
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from pfl.core.wrapped import world_of
from pfl.experiments.train._run import Run
from pfl.experiments.train._scores import per_lake

_POINTS, _TIME_SHARE, _FEWEST_LAKES = 10, 0.1, 4
_SHARED_STEP_COST = 20  # in training steps, as shared lakes are scored one at a time


class ScoreAlongTheWay(BaseCallback):
    """Adds a row to `model.pfl_test_curve` at each tenth of the run.

    The number of lakes follows from the budget, so that it is the same at each point and for each
    seed. A point is left out if scoring has had its share of the time even so.
    """

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run, self._env, self._stride = run, run.env("test"), run.training.steps / _POINTS
        cost = max(world_of(run.stack("test")).states, run.recipe.time_limit)  # of a lake, in steps
        cost *= 2 * (_SHARED_STEP_COST if run.shared else run.recipe.trial_episodes or 1)
        lakes = max(_FEWEST_LAKES, int(self._stride // cost))
        self._lakes = range(min(lakes, run.scored_maps))
        self._episodes = max(1, min(lakes, run.training.test_maps) // len(self._lakes))

    def _on_training_start(self) -> None:
        per_lake(self.model, self._run, self._env, [0], 1)  # pays for imports, which are no guide
        self._tenths = self.model.num_timesteps // self._stride
        self._began, self._spent, self._last_cost = time.process_time(), 0.0, 0.0

    def _on_rollout_start(self) -> None:
        tenths, now = self.model.num_timesteps // self._stride, time.process_time()
        is_due, self._tenths = tenths > self._tenths, tenths
        if is_due and self._spent + self._last_cost <= _TIME_SHARE * (now - self._began):
            self._add_point()
            self._last_cost = time.process_time() - now
            self._spent += self._last_cost

    def _on_training_end(self) -> None:
        self._add_point()
        self.logger.dump(self.model.num_timesteps)
        self.logger.close()

    def _add_point(self) -> None:
        model: Any = self.model
        scores = per_lake(model, self._run, self._env, self._lakes, self._episodes)
        means = dict(zip(("success", "return"), scores.mean(axis=1).tolist(), strict=True))
        point = {"steps": model.num_timesteps, "lakes": len(self._lakes), **means}
        model.pfl_test_curve.append(point)
        for name, mean in means.items():
            self.logger.record(f"test/{name}", mean)

    def _on_step(self) -> bool:
        return True
