"""Old stored formats, brought up to date as they are read. No other code asks for a version.

Each module here names the current version of its files, and registers a step for each older
version that needs one. Steps work in memory: what a user stored is never rewritten.
"""

from pfl._io.migrations import datasets, experiments, llm, llm_training
from pfl._io.migrations._steps import CANNOT_GO_ON, Format, Record, upgraded

__all__ = [
    "CANNOT_GO_ON",
    "Format",
    "Record",
    "datasets",
    "experiments",
    "llm",
    "llm_training",
    "upgraded",
]
