"""Train an SB3 baseline, and score it on layouts that it never saw."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pfl._io.atomic import write_json
from pfl._io.migrations.experiments import RUN, SCORE, TOOK_IDLE_SETTINGS
from pfl._io.progress import ProgressBar
from pfl._io.runs import RunFolder
from pfl._io.tables import write_csv
from pfl.core import checks
from pfl.experiments._recipe import AddLayer, LakeSource, Recipe, idle_for_learning
from pfl.experiments.train import _own_learner
from pfl.experiments.train._algorithms import ALGORITHMS, defaults_for
from pfl.experiments.train._curriculum import checked_curriculum
from pfl.experiments.train._held_out import standing
from pfl.experiments.train._pictures import plot_curve
from pfl.experiments.train._run import Run
from pfl.experiments.train._scores import scores_on_test_lakes, scores_on_training_lakes
from pfl.experiments.train._training import Training, with_policy


def train(
    out: str | os.PathLike[str],
    lake: LakeSource = None,
    *,
    layers: Iterable[AddLayer] = (),
    algorithm: str = "ppo",
    steps: int | None = None,
    seed: int = 0,
    n_envs: int | None = None,
    test_maps: int = 1000,
    hyperparameters: Mapping[str, Any] | None = None,
    policy: Any = None,
    shared: Mapping[str, Any] | None = None,
    progress: bool = True,
    curriculum: str | Mapping[str, Any] | None = None,
    trial_episodes: int | None = None,
) -> dict[str, Any]:
    """Trains on the train split, and returns the score on the test split.

    Where the settings allow too few terrains to hold any out, it uses all of them for both, and
    the score's `held_out` is False. A finite set of training lakes is scored too.

    `out` gets `run.json` (the settings), `model.zip`, `score.json`, and tables and pictures. A
    stopped run resumes from its last checkpoint; a finished one is only read. Either is refused if
    your layers, or other code of yours that it used, have changed.

    Args:
        out: A new folder, or that of the same run.
        lake: The preset's arguments, or a hand-built stack. Unless it decides otherwise, it gets
            the egocentric observation, a new lake each episode, `map_seed=0` and 200 steps.
        layers: More layers: classes, or partials with their arguments.
        algorithm: "ppo", "recurrent-ppo" (PPO with an LSTM), "a2c" or "dqn".
        steps: Environment steps to train for. By default, what the algorithm needs.
        seed: Seeds the network and the episodes.
        n_envs: Lakes played side by side. By default, as many as suit `steps`.
        test_maps: Lakes to score on.
        hyperparameters: Overrides for the SB3 algorithm's arguments, as SB3 takes them: schedules
            and the classes in `policy_kwargs` too.
        policy: An SB3 policy class, or its name. By default, one that suits the observation.
        shared: Arguments of `shared_lake_v0`, such as `n_agents`, to train one policy for all.
        progress: Whether to show a progress bar.
        curriculum: "uniform" (the default), "learnability", "regret", either with "sampled-" in
            front, or some of the `score`, `size`, `replay` and `episodes` of a `RegretSampler` and
            the `every` of a `RegretCallback`. Its updates go to `curriculum.csv`.
        trial_episodes: Plays so many episodes on a lake as one, under `pfl.wrappers.Trials`.
    """
    out, hyperparameters = Path(out), with_policy(hyperparameters, policy)
    folder = RunFolder(out, RUN)
    defaults = defaults_for(stored := folder.binding())
    training = Training.checked(algorithm, steps, n_envs, test_maps, hyperparameters, defaults)
    refuse_idle(idle_for_learning(lake, layers := tuple(layers)), stored)
    recipe = Recipe.for_learning(lake, layers).in_trials(trial_episodes)
    run = Run(recipe, training, checks.integer("seed", seed), shared)
    curriculum = checked_curriculum(curriculum, run.stack("train"), training.steps)
    check(run := replace(run, curriculum=curriculum))
    with folder.held(run.record(), run.notes()):
        if (out / "score.json").exists():
            return SCORE.read(out / "score.json")
        folder.check_can_go_on()
        return perform(run, out, out.resolve().name, progress)


def load_model(out: str | os.PathLike[str]) -> Any:
    """The SB3 model of a finished run. Model files can run code: load only those you trust."""
    settings = RunFolder(Path(out), RUN).manifest()["settings"]
    if settings.get("learner"):
        raise ValueError(f"{out} has no model: its policy came from {settings['learner']}")
    algorithm = checks.choice("algorithm", settings["algorithm"], tuple(ALGORITHMS))
    return ALGORITHMS[algorithm].load().load(Path(out) / "model.zip", device="cpu")


def refuse_idle(idle: Mapping[str, str], manifest: Mapping[str, Any]) -> None:
    """Refuses settings without effect, unless the folder was begun with them and must open."""
    if idle and not manifest.get(TOOK_IDLE_SETTINGS):
        raise ValueError(next(iter(idle.values())))


def check(run: Run) -> None:
    """Bad settings fail here, before a folder is claimed for them."""
    if run.curriculum and run.shared:
        raise ValueError("a curriculum needs one agent's regret, so not a shared lake")
    if run.recipe.trial_episodes and run.shared:
        raise ValueError("trial_episodes (Trials) is for one agent, so not for a shared lake")
    for split in ("train", "test"):
        run.env(split).reset(seed=0)
    if run.training.learner is None:
        from pfl.experiments.train._learning import untrained_model

        untrained_model(run)


def perform(run: Run, out: Path, name: str, progress: bool = False) -> dict[str, Any]:
    """Trains and scores, and writes every file but `run.json`. `name` is the run's in logs."""
    began, training, checkpoint = time.perf_counter(), run.training, out / "checkpoint.zip"
    with _sb3_logs_in(out), ProgressBar(training.label, training.steps, progress) as report:
        if training.learner is None:
            from pfl.experiments.train._learning import learn, one_thread, save_model

            with one_thread():
                model = learn(run, checkpoint, name, report)
                save_model(model, out / "model.zip")
                score = _score(model, run, out, model.num_timesteps)
            curve, tests = model.pfl_curve, model.pfl_test_curve
            write_csv(out / "test_curve.csv", tests)
            if run.curriculum:
                write_csv(out / "curriculum.csv", model.pfl_curriculum["history"])
        else:
            policy, curve, steps = _own_learner.learn(run, report)
            _own_learner.save_policy(policy, out)
            with _own_learner.blamed_for_its_policy(run):
                score = _score(policy, run, out, steps)
            tests = []
    if curve:
        write_csv(out / "curve.csv", curve)
        plot_curve(out / "curve.png", curve, tests, training.label, score)
    score["seconds"] = round(time.perf_counter() - began, 1)
    write_json(out / "score.json", score)
    checkpoint.unlink(missing_ok=True)
    return score


def _score(policy: Any, run: Run, out: Path, steps: int) -> dict[str, Any]:
    scores = scores_on_test_lakes(policy, run, out) | scores_on_training_lakes(policy, run)
    return {**SCORE.header(), **standing(run, run), **scores, "steps": steps}


@contextmanager
def _sb3_logs_in(folder: Path) -> Iterator[None]:
    """SB3 makes a log folder in the temporary directory, even with nothing to write there."""
    ours = "SB3_LOGDIR" not in os.environ
    os.environ.setdefault("SB3_LOGDIR", str(folder))
    try:
        yield
    finally:
        if ours:
            del os.environ["SB3_LOGDIR"]
