"""The `pfl` command. Each subcommand parses, calls the library, and prints."""

import sys
import warnings
from typing import Annotated, Any

import typer

import pfl
from pfl.cli import ablate, collect, demo, llm, play, score, show, train
from pfl.cli.common import NoRepeats, complain

app = typer.Typer(
    help="Procedurally generated Frozen Lake.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    *(demo.demo, show.show, play.play),
    *(train.train, ablate.ablate, score.score, collect.collect),
):
    app.command(cls=NoRepeats)(command)
app.add_typer(llm.app, name="llm")

# What a user's mistake or their machine can cause. Anything else is our bug, and shows its trace.
_EXPECTED = (ValueError, RuntimeError, OSError, ImportError, MemoryError)


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Print it.")] = False) -> None:
    if version:
        typer.echo(pfl.__version__)
        raise typer.Exit


def main() -> None:
    warnings.showwarning = _show_warning
    try:
        app()
    except _EXPECTED as error:
        message = str(error)
        if isinstance(error, OSError) and error.strerror:
            message = ": ".join(map(str, filter(None, (error.filename, error.strerror))))
        complain("error", message or type(error).__name__)
        sys.exit(1)


def _show_warning(message: Any, *details: Any, **more: Any) -> None:
    complain("warning", str(message))
