"""The lake for language models: a text interface, task sets and evaluation.

Training is in `pfl.llm.training`, which needs the `llm-train` extra.
"""

from pfl.llm._demonstrations import demonstrations
from pfl.llm._episode import AgentUnavailableError, Episode, play_episode
from pfl.llm._evaluation import evaluate, evaluate_async
from pfl.llm._openai_agent import OpenAIAgent
from pfl.llm._replies import parse_action, parse_actions
from pfl.llm._summary import headline as headline
from pfl.llm._summary import percent as percent
from pfl.llm._summary import success_text as success_text
from pfl.llm._task import Task
from pfl.llm._task_files import read_tasks, write_tasks
from pfl.llm._task_sets import make_tasks
from pfl.llm._text_lake import TextLake, Turn
from pfl.llm._text_lake import checked_options as checked_options
from pfl.llm._walkers import baseline_success

__all__ = [
    "AgentUnavailableError",
    "Episode",
    "OpenAIAgent",
    "Task",
    "TextLake",
    "Turn",
    "baseline_success",
    "demonstrations",
    "evaluate",
    "evaluate_async",
    "make_tasks",
    "parse_action",
    "parse_actions",
    "play_episode",
    "read_tasks",
    "write_tasks",
]
