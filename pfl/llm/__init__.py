"""The lake for language models: a text interface, task sets and evaluation.

Training is in `pfl.llm.training`, which needs the `llm-train` extra.
"""

from pfl.llm._comparison import compare
from pfl.llm._conversation import Reply
from pfl.llm._demonstrations import demonstrations
from pfl.llm._episode import AgentUnavailableError, ContextOverflowError, Episode, play_episode
from pfl.llm._evaluation import evaluate, evaluate_async
from pfl.llm._openai_agent import OpenAIAgent
from pfl.llm._replies import parse_action, parse_actions
from pfl.llm._suite import SUITE_VERSION, suite_tasks, suite_training_tasks
from pfl.llm._task import Task
from pfl.llm._task_files import read_tasks, write_tasks
from pfl.llm._task_sets import make_tasks
from pfl.llm._text_env import TextLakeEnv
from pfl.llm._text_lake import TextLake
from pfl.llm._turn import Turn
from pfl.llm._walkers import baseline_success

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
    "write_tasks",
]
