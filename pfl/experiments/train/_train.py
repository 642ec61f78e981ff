"""Train an SB3 baseline, and score it on layouts that it never saw."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pfl._io.atomic import write_json
from pfl._io.progress import ProgressBar
from pfl._io.runs import read_versioned
from pfl.core import checks
from pfl.experiments._provenance import claimed
from pfl.experiments._recipe import AddLayer, LakeSource, Recipe
from pfl.experiments.train import _own_learner
from pfl.experiments.train._algorithms import ALGORITHMS, recorded_defaults
from pfl.experiments.train._curriculum import checked_curriculum
from pfl.experiments.train._reports import plot_curve, write_csv
from pfl.experiments.train._run import RUN_FORMAT, SCORE_FORMAT, Run
from pfl.experiments.train._scores import shared_scores, single_scores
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
) -> dict[str, Any]:
    """Trains on the train split, and returns the score on the test split.

    `out` gets `run.json` (the settings), `model.zip`, `curve.csv`, `curve.png`, `lakes.csv` and
    `score.json`. A stopped run resumes from its last checkpoint; a finished one is only read.
    Either is refused if your layers, or other code of yours that it used, have changed.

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
        curriculum: "uniform" (the default), "regret", "sampled-regret", or some of the `size`,
            `replay` and `episodes` of a `RegretSampler` and the `every` of a `RegretCallback`.
            Its updates go to `curriculum.csv`.
    """
    out, hyperparameters = Path(out), with_policy(hyperparameters, policy)
    defaults = recorded_defaults(out, RUN_FORMAT)
    training = Training.checked(algorithm, steps, n_envs, test_maps, hyperparameters, defaults)
    seed = checks.integer("seed", seed)
    recipe = Recipe.for_learning(lake, layers)
    curriculum = checked_curriculum(curriculum, recipe.build("train"), training.steps)
    run = Run(recipe, training, seed, shared, curriculum)
    check(run)
    with claimed(out, RUN_FORMAT, run.record(), run.notes()):
        if (out / "score.json").exists():
            return read_versioned(out / "score.json", *SCORE_FORMAT)
        return perform(run, out, progress)


def load_model(out: str | os.PathLike[str]) -> Any:
    """The SB3 model of a finished run. Model files can run code: load only those you trust."""
    settings = read_versioned(Path(out) / "run.json", *RUN_FORMAT)["settings"]
    if settings.get("learner"):
        raise ValueError(f"{out} has no model: its policy came from {settings['learner']}")
    algorithm = checks.choice("algorithm", settings["algorithm"], tuple(ALGORITHMS))
    return ALGORITHMS[algorithm].load().load(Path(out) / "model.zip", device="cpu")


def check(run: Run) -> None:
    """Bad settings fail here, before a folder is claimed for them."""
    if run.curriculum and run.shared:
        raise ValueError("a curriculum needs one agent's regret, so not a shared lake")
    for split in ("train", "test"):
        run.env(split).reset(seed=0)
    if run.training.learner is None:
        from pfl.experiments.train._learning import untrained_model

        untrained_model(run)


def perform(run: Run, out: Path, progress: bool = False) -> dict[str, Any]:
    """Trains and scores, and writes every file but `run.json`."""
    began, training, checkpoint = time.perf_counter(), run.training, out / "checkpoint.zip"
    with _sb3_logs_in(out), ProgressBar(training.label, training.steps, progress) as report:
        if training.learner is None:
            from pfl.experiments.train._learning import learn, one_thread, save_model

            with one_thread():
                model = learn(run, checkpoint, report)
                save_model(model, out / "model.zip")
                test = _scores(model, run, out)
            curve, steps = model.pfl_curve, model.num_timesteps
            if run.curriculum:
                write_csv(out / "curriculum.csv", model.pfl_curriculum["history"])
        else:
            policy, curve, steps = _own_learner.learn(run, report)
            with _own_learner.blamed_for_its_policy(run):
                test = _scores(policy, run, out)
    if curve:
        write_csv(out / "curve.csv", curve)
        plot_curve(out / "curve.png", curve, training.label, test)
    score = {
        "format": SCORE_FORMAT[0],
        "version": SCORE_FORMAT[1],
        "split": None if run.recipe.is_fixed else "test",
        **test,
        "steps": steps,
        "seconds": round(time.perf_counter() - began, 1),
    }
    write_json(out / "score.json", score)
    checkpoint.unlink(missing_ok=True)
    return score


def _scores(policy: Any, run: Run, out: Path) -> dict[str, Any]:
    return shared_scores(policy, run) if run.shared else single_scores(policy, run, out)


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
