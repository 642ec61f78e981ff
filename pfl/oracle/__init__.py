"""Exact answers for any stack, from its tables: the best possible, and any policy's score."""

from pfl.oracle._evaluate import best_name as best_name
from pfl.oracle._evaluate import evaluate
from pfl.oracle._evaluation import Evaluation
from pfl.oracle._expert import EmitExpertAction as EmitExpertAction
from pfl.oracle._expert import Expert, optimal_actions
from pfl.oracle._game_scores import game_scores as game_scores
from pfl.oracle._games import best_response, exploitability, team_optimum
from pfl.oracle._horizon import best_success
from pfl.oracle._lakes import lake_numbers as lake_numbers
from pfl.oracle._picture import draw_policy
from pfl.oracle._policies import WithMemory
from pfl.oracle._policies import as_chances as as_chances
from pfl.oracle._policies import as_players as as_players
from pfl.oracle._policies import masked as masked
from pfl.oracle._policies import takes_masks as takes_masks
from pfl.oracle._sampler import RegretSampler
from pfl.oracle.bayes import BayesOptimal, bayes_optimal

__all__ = [
    "BayesOptimal",
    "Evaluation",
    "Expert",
    "RegretSampler",
    "WithMemory",
    "bayes_optimal",
    "best_response",
    "best_success",
    "draw_policy",
    "evaluate",
    "exploitability",
    "optimal_actions",
    "team_optimum",
]
