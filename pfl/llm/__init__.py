"""The lake for language models: a text interface, task sets and evaluation.

Training is in `pfl.llm.training`, which needs the `llm-train` extra.
"""

from pfl.llm._demonstrations import demonstrations
from pfl.llm._text_env import TextLakeEnv
from pfl.llm.evaluation._comparison import compare
from pfl.llm.evaluation._openai_agent import OpenAIAgent
from pfl.llm.evaluation._run import evaluate, evaluate_async
from pfl.llm.evaluation._table import table
from pfl.llm.tasks._files import read_tasks, write_tasks
from pfl.llm.tasks._frozen import SUITE_VERSION
from pfl.llm.tasks._sets import make_tasks
from pfl.llm.tasks._suite import suite_tasks, suite_training_tasks
from pfl.llm.tasks._task import Task
from pfl.llm.tasks._walkers import baseline_success
from pfl.llm.text._completions import Reply
from pfl.llm.text._episode import AgentUnavailableError, ContextOverflowError, Episode, play_episode
from pfl.llm.text._lake import TextLake
from pfl.llm.text._replies import parse_action, parse_actions
from pfl.llm.text._turn import Turn

__all__ = [
    "SUITE_VERSION",
    "AgentUnavailableError",
    "ContextOverflowError",
    "Episode",
    "OpenAIAgent",
    "Reply",
    "Task",
    "TextLake",
    "TextLakeEnv",
    "Turn",
    "baseline_success",
    "compare",
    "demonstrations",
    "evaluate",
    "evaluate_async",
    "make_tasks",
    "parse_action",
    "parse_actions",
    "play_episode",
    "read_tasks",
    "suite_tasks",
    "suite_training_tasks",
    "table",
    "write_tasks",
]
