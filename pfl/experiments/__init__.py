"""Baselines, paired ablations and labelled datasets. Each job resumes where it was stopped."""

from pfl.experiments import _ablate, _train
from pfl.experiments._ablate import ablate
from pfl.experiments._collect import collect, episode_blueprint
from pfl.experiments._shared_scores import evaluate_shared
from pfl.experiments._train import load_model, train

__all__ = ["ablate", "collect", "episode_blueprint", "evaluate_shared", "load_model", "train"]

STUDY_STEPS, DEFAULT_STEPS = _ablate.DEFAULT_STEPS, _train.DEFAULT_STEPS  # for the commands
