"""Baselines, paired ablations and labelled datasets. Each job resumes where it was stopped."""

from pfl.experiments.datasets._blueprints import episode_blueprint
from pfl.experiments.datasets._collect import collect
from pfl.experiments.study._ablate import ablate
from pfl.experiments.study._score import score
from pfl.experiments.study._table import name_of_best as name_of_best
from pfl.experiments.study._table import presented as presented
from pfl.experiments.train._finished import FinishedRun as FinishedRun
from pfl.experiments.train._shared_scores import evaluate_shared
from pfl.experiments.train._train import load_model, train

__all__ = [
    "ablate",
    "collect",
    "episode_blueprint",
    "evaluate_shared",
    "load_model",
    "score",
    "train",
]
