"""`pfl llm eval`, `compare` and `table`."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from pfl._io.atomic import unused_path
from pfl._io.documents import typed_pairs
from pfl._io.progress import ProgressBar
from pfl.cli.common import ForceOption, complain, console, given
from pfl.cli.llm_common import (
    ExamplesOption,
    SystemPromptOption,
    TasksOption,
    TextOption,
    check_set_once,
    print_tables,
    tasks_in,
    text_options,
)
from pfl.core import checks

_SERVER, _SAMPLING = "Server", "Sampling"
_AGENTS = ("server", "local", "expert", "random", "blind_walker", "one_tile_walker")
_BARE_NONE = re.compile(r"(?<=[=:\[,])( *)(none)(?= *(?:[,\]}]|$))", re.IGNORECASE)


def _option(panel: str, help: str, **more: Any) -> Any:
    return typer.Option(help=help, rich_help_panel=panel, **more)


def evaluate(
    tasks: TasksOption,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For results. Reuse it to resume.")],
    agent: Annotated[str, typer.Option(help=f"One of {', '.join(_AGENTS)}.")] = "server",
    model: Annotated[
        str | None, typer.Option(help="Its name on the server. If local, also a run's folder.")
    ] = None,
    max_examples: Annotated[int | None, typer.Option(help="Only the first tasks.")] = None,
    samples: Annotated[int, typer.Option(help="Episodes per task, for pass@k.")] = 1,
    trial_episodes: Annotated[
        int, typer.Option(help="Attempts at the lake in one conversation.")
    ] = 1,
    concurrency: Annotated[int, typer.Option(help="Episodes under way at once.")] = 16,
    seed: Annotated[int, typer.Option(help="Seeds any agent but a server.")] = 0,
    base_url: Annotated[str | None, _option(_SERVER, "Such as http://127.0.0.1:8000/v1.")] = None,
    api_key_env: Annotated[
        str, _option(_SERVER, "The environment variable that holds the key.")
    ] = "OPENAI_API_KEY",
    timeout: Annotated[float, _option(_SERVER, "Seconds per request.")] = 120.0,
    retries: Annotated[int, _option(_SERVER, "Further tries per request.")] = 6,
    temperature: Annotated[float | None, _option(_SAMPLING, "By default the server's.")] = None,
    top_p: Annotated[float | None, _option(_SAMPLING, "By default the server's.")] = None,
    max_tokens: Annotated[int | None, _option(_SAMPLING, "The length of a reply.")] = None,
    sampling: Annotated[
        list[str] | None,
        _option(_SAMPLING, "Any other request field, such as top_k=20.", metavar="NAME=VALUE"),
    ] = None,
    examples: ExamplesOption = None,
    text: TextOption = None,
    system_prompt: SystemPromptOption = None,
) -> None:
    """Play tasks with a model, and write episodes.jsonl, summary.json and report.html."""
    from pfl import llm

    checks.choice("--agent", agent, _AGENTS)
    options = text_options(text, system_prompt, examples)
    check_set_once(
        "--sampling", sampling, temperature=temperature, top_p=top_p, max_tokens=max_tokens
    )
    fields = _request_fields(sampling)
    for name, value in given(temperature=temperature, top_p=top_p).items():
        checks.number(name, value)
    if max_tokens is not None:
        checks.integer("max_tokens", max_tokens, 1)
    fields |= given(temperature=temperature, top_p=top_p, max_tokens=max_tokens)
    loaded = tasks_in(tasks)

    player: Any = agent
    if agent == "server":
        if base_url is None or model is None:
            raise ValueError("give --base-url and --model, or choose another --agent")
        player = llm.OpenAIAgent(
            base_url,
            model,
            sampling=fields,
            timeout=timeout,
            retries=retries,
            api_key_env=api_key_env,
        )
    else:
        usable = {"model", "temperature", "max_tokens"} if agent == "local" else set()
        for name in sorted(given(base_url=base_url, model=model, **fields).keys() - usable):
            raise ValueError(f"{name} has no effect with --agent {agent}")
    if agent == "local":
        player = _local_agent(model, fields, seed)

    with ProgressBar("episodes", transient=True) as bar:
        summary = llm.evaluate(
            loaded,
            player,
            out,
            max_examples=max_examples,
            samples=samples,
            trial_episodes=trial_episodes,
            concurrency=concurrency,
            seed=seed,
            text=options,
            progress=lambda finished, total: bar(finished, total=total),
        )
    _print_summary(summary, out)


def _local_agent(model: str | None, fields: Mapping[str, Any], seed: int) -> Any:
    if model is None:
        raise ValueError("--agent local needs --model: a run's folder, or a model's name")
    from pfl.cli.llm_train import quiet_libraries
    from pfl.llm.training import LocalAgent

    quiet_libraries()
    temperature, length = fields.get("temperature", 0.0), fields.get("max_tokens")
    return LocalAgent(model, temperature=temperature, max_new_tokens=length, seed=seed)


def _request_fields(pairs: list[str] | None) -> dict[str, Any]:
    """To a server, `none` is a word, as in reasoning_effort=none. Only `null` is nothing."""
    quoted = (_BARE_NONE.sub(r'\1"\2"', pair) if '"' not in pair else pair for pair in pairs or ())
    return typed_pairs("--sampling", quoted)


def _print_summary(summary: Mapping[str, Any], out: Path) -> None:
    from pfl.llm import figures

    parts = ["tier"] if len(summary["by_tier"]) > 1 else ["size", "path_length"]
    print_tables(
        figures.scores(("", summary)),
        figures.outcomes(("", summary)),
        *(
            figures.breakdown(by, ("success", summary))
            for by in parts
            if len(summary[f"by_{by}"]) > 1
        ),
    )
    stored = json.loads((out / "summary.json").read_bytes())["episodes"]
    if stored > summary["episodes"]:
        console.print(f"The folder's summary and report cover all its {stored:,} episodes.")
    console.print(f"Replay the episodes in {out / 'report.html'}")
    if overflows := summary["terminate_reasons"]["context_overflow"]:
        hint = "a lower --max-tokens or --text history=N leaves more room"
        complain("warning", f"{overflows:,} episodes outgrew the context, and are losses; {hint}")
    if cut := summary["replies"]["cut_off"]:
        complain("warning", f"{cut:,} replies were cut off, and made no move; see --max-tokens")
    if errors := summary["errors"]:
        raise RuntimeError(
            f"{errors:,} of {summary['episodes']:,} episodes ended in an error, so the score is "
            f"open; {out / 'episodes.jsonl'} gives the causes. Run again to retry them"
        )


def compare(
    a: Annotated[Path, typer.Argument(help="An evaluation's folder.")],
    b: Annotated[Path, typer.Argument(help="Another, of the same tasks.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The page to write. By default a new comparison.html."),
    ] = None,
    force: ForceOption = False,
) -> None:
    """Compare two evaluations task by task, and write a page that replays where they differ."""
    from pfl import llm
    from pfl.llm import figures

    page = out or Path("comparison.html")
    page = page if out or force else unused_path(page)
    result = llm.compare(a, b, page, overwrite=force)
    console.print(f"A is {a}, and B is {b}.", *result["changes"], sep="\n  ", end="\n\n")
    scores = figures.scores(("A", result["a"]), ("B", result["b"]))
    print_tables(scores, figures.verdict(result), figures.verdict_by_tier(result))
    console.print(f"Replay the tasks where they differ in {page}")
    if unpaired := result["unpaired"]:
        complain("warning", f"{unpaired:,} episodes that only one side played are left out")


def table(
    runs: Annotated[list[Path], typer.Argument(help="Evaluations' folders, of the same tasks.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For table.csv, .md and .tex, and the figure."),
    ] = None,
    force: ForceOption = False,
) -> None:
    """Print success by run and tier, between the walkers and perfect play."""
    from pfl import llm
    from pfl.llm import figures

    rows = figures.paper_rows(llm.table(runs, out, overwrite=force))
    columns = list(rows[0])
    rest = columns.index("all") + 1
    for names in (columns[:rest], ["run", *columns[rest:]]):  # Together they fit no terminal.
        cells = [[row[name] or "" for name in names] for row in rows]
        print_tables([names, *(line for line in cells if any(line[1:]))])
    console.print("Success in percent, with 95% intervals. Tokens and seconds are per episode.")
    if out is not None:
        console.print(f"Wrote {out / 'table'}.csv, .md, .tex, .png and .pdf")
