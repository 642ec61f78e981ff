"""The most that an agent can expect when it has to find out which lake it is on.

prior ─ Model ─ Graph of beliefs ─ Values ┬ upper
                                          └ Plan ─ lower, and the agent
"""

from pfl.oracle.bayes._optimal import BayesOptimal, bayes_optimal

__all__ = ["BayesOptimal", "bayes_optimal"]
