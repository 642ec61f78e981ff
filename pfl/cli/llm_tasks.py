"""`pfl llm tasks`, `pfl llm suite` and `pfl llm demos`."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import typer

from pfl._io.atomic import check_free, write_json_lines
from pfl._io.extras import require
from pfl._io.progress import ProgressBar
from pfl.cli.common import (
    ConfigOption,
    ForceOption,
    SetOption,
    console,
    given,
    lake_settings,
    print_table,
)
from pfl.cli.llm_common import (
    ExamplesOption,
    SizeOption,
    SystemPromptOption,
    TasksOption,
    TextOption,
    size_range,
    tasks_in,
    text_options,
)


def tasks(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the two files.")],
    train_size: Annotated[int, typer.Option(help="Training tasks.")] = 10_000,
    test_size: Annotated[int, typer.Option(help="Test tasks, all of different layouts.")] = 100,
    preset: Annotated[
        str | None, typer.Option(help="easy (4×4) or hard (6×6, slippery), with 20 steps.")
    ] = None,
    size: SizeOption = None,
    slippery: Annotated[bool | None, typer.Option(help="Make all the ice slippery.")] = None,
    max_steps: Annotated[
        int | None, typer.Option(help="By default width + height; more on harder lakes.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Decides the lakes. 0 by default.")] = None,
    parquet: Annotated[bool, typer.Option("--parquet", help="Write Parquet files too.")] = False,
    force: ForceOption = False,
    pairs: SetOption = None,
    config: ConfigOption = None,
) -> None:
    """Write train.jsonl and test.jsonl: winnable tasks, with no terrain in both."""
    from pfl.llm import make_tasks, write_tasks

    if parquet:
        require("parquet", "pyarrow")
    arguments = task_arguments(lake_settings(pairs, config)) | given(
        preset=preset, size=size_range(size), is_slippery=slippery, max_steps=max_steps, seed=seed
    )
    train, test = make_tasks(train_size, test_size, **arguments)
    for name, split in (("test", test), ("train", train)):
        for suffix in (".jsonl", ".parquet")[: 1 + parquet] if split else ():
            path = out / f"{name}{suffix}"
            with ProgressBar(path.name, transient=True) as bar:
                write_tasks(bar.each(split), path, overwrite=force)
            layouts = len({task.board for task in split})
            best = fmean(task.best_success for task in split)
            console.print(
                f"{path}: {len(split):,} tasks, {layouts:,} layouts, best_success {best:.1%}"
            )


def suite(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the files.")],
    train_size: Annotated[
        int, typer.Option(help="Also write train.jsonl, with this many tasks from all tiers.")
    ] = 0,
    seed: Annotated[int | None, typer.Option(help="Decides the training tasks only.")] = None,
    force: ForceOption = False,
) -> None:
    """Write the benchmark: the same tasks everywhere, in a file for each tier."""
    from pfl import llm

    if seed is not None and not train_size:
        raise ValueError("--seed has no effect without --train-size: the test tasks are frozen")
    training, rows = llm.suite_training_tasks(train_size, seed or 0), []
    for name, tier in llm.suite_tasks().items():
        llm.write_tasks(tier, path := out / f"{name}.jsonl", overwrite=force)
        chances = (f"{chance:.1%}" for chance in llm.baseline_success(tier).values())
        rows.append((path.name, str(len(tier)), *chances))
    console.print(f"Suite version {llm.SUITE_VERSION} is in {out}\n")
    print_table(rows, "tier", "tasks", "random", "blind walker", "one-tile walker", "best_success")
    if train_size:
        with ProgressBar("train.jsonl", train_size, transient=True) as bar:
            llm.write_tasks(bar.each(training), out / "train.jsonl", overwrite=force)
        console.print(f"\n{out / 'train.jsonl'}: {train_size:,} tasks")


def demos(
    tasks: TasksOption,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The JSONL file to write.")],
    max_examples: Annotated[int | None, typer.Option(min=1, help="Only the first tasks.")] = None,
    force: ForceOption = False,
    examples: ExamplesOption = None,
    text: TextOption = None,
    system_prompt: SystemPromptOption = None,
) -> None:
    """Write the expert's games as chat-format JSONL, for supervised fine-tuning."""
    from pfl.llm import TextLake, demonstrations

    check_free(out, force)
    options = text_options(text, system_prompt, examples)
    chosen, bar = tasks_in(tasks, max_examples), ProgressBar("tasks", transient=True)
    games = demonstrations(bar.each(chosen), **options)
    tools = given(tools=TextLake(chosen[0].make_env(), **options).tools or None)
    with bar:
        count = write_json_lines(out, ({"messages": messages} | tools for messages in games))
    console.print(f"{out}: {count:,} conversations")


def task_arguments(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Lake settings as the other commands take them, under `make_tasks`'s names."""
    renamed = {"map_seed": "seed", "max_episode_steps": "max_steps"}
    return {renamed.get(name, name): value for name, value in given(**settings).items()}
