"""`pfl llm`: task sets, evaluation and training for language models."""

import typer

from pfl.cli import llm_eval, llm_tasks, llm_train

app = typer.Typer(help="The lake as text, for language models.", no_args_is_help=True)
app.command("tasks")(llm_tasks.tasks)
app.command("suite")(llm_tasks.suite)
app.command("eval")(llm_eval.evaluate)
app.command("compare")(llm_eval.compare)
app.command("train")(llm_train.train)
app.command("demos")(llm_tasks.demos)
