"""`pfl llm`: task sets, evaluation and training for language models."""

from collections.abc import Callable

import typer

from pfl.cli import llm_eval, llm_tasks, llm_train
from pfl.cli.common import NoRepeats

app = typer.Typer(help="The lake as text, for language models.", no_args_is_help=True)
_COMMANDS: dict[str, Callable[..., None]] = {
    "tasks": llm_tasks.tasks,
    "suite": llm_tasks.suite,
    "eval": llm_eval.evaluate,
    "compare": llm_eval.compare,
    "table": llm_eval.table,
    "train": llm_train.train,
    "demos": llm_tasks.demos,
}
for name, command in _COMMANDS.items():
    app.command(name, cls=NoRepeats)(command)
