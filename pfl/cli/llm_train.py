"""`pfl llm train`."""

import os
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from pfl._io import values
from pfl._io.progress import ProgressBar
from pfl._io.settings import read_config, typed_setting
from pfl.cli.common import SetOption, console, given, lake_settings, print_table
from pfl.cli.llm_common import (
    ExamplesOption,
    SizeOption,
    SystemPromptOption,
    TextOption,
    size_range,
    text_options,
)
from pfl.cli.llm_tasks import task_arguments
from pfl.core import checks

_WARM_START_STEPS = 100
_RESULTS = (
    "success_before",
    "success_before_grpo",
    "success_after",
    "random_success",
    "blind_walker_success",
    "one_tile_walker_success",
    "best_success",
)


def train(
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the run. Reuse it to resume.")],
    model: Annotated[
        str | None,
        typer.Option(help="A Hugging Face chat model, or tiny. SmolLM2-135M-Instruct by default."),
    ] = None,
    tasks: Annotated[
        Path | None,
        typer.Option(help="A folder from `pfl llm tasks`, or a file. By default 4×4 lakes."),
    ] = None,
    size: SizeOption = None,
    steps: Annotated[int | None, typer.Option(help="Updates from the model's own play.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Tasks per update and process.")] = None,
    group_size: Annotated[int | None, typer.Option(help="Episodes per task.")] = None,
    lora_rank: Annotated[int | None, typer.Option(help="16 by default.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="The peak rate.")] = None,
    q_star_weight: Annotated[
        float | None,
        typer.Option(help="Of the dense signal from exact Q*. 1 by default; 0 for rewards alone."),
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(
            help="q_star (the default), value_fitting (the default with --q-star-weight 0) or "
            "grpo. The last two learn from rewards alone."
        ),
    ] = None,
    warm_start: Annotated[
        bool, typer.Option("--warm-start", help="First fine-tune on the expert's moves.")
    ] = False,
    warm_start_steps: Annotated[
        int | None, typer.Option(help=f"The updates for that. {_WARM_START_STEPS} by default.")
    ] = None,
    engine: Annotated[
        str | None, typer.Option(help="compact (the default) or trl (the default with --free).")
    ] = None,
    constrained: Annotated[
        bool | None,
        typer.Option(
            "--constrained/--free", help="Replies are one of the four words (default), or any text."
        ),
    ] = None,
    report_to: Annotated[
        list[str] | None, typer.Option(help="tensorboard, wandb or swanlab. Repeat it for more.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="0 by default.")] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="TrainConfig's fields in TOML, YAML or JSON. Flags win."),
    ] = None,
    pairs: SetOption = None,
    examples: ExamplesOption = None,
    text: TextOption = None,
    system_prompt: SystemPromptOption = None,
) -> None:
    """Train a chat model with LoRA, from exact Q* or from rewards alone."""
    from pfl.llm import training

    quiet_libraries()
    fields = given(**read_config(config, _typed)) if config else {}
    fields |= given(
        model=model,
        tasks=tasks,
        steps=steps,
        batch_size=batch_size,
        group_size=group_size,
        lora_rank=lora_rank,
        learning_rate=learning_rate,
        q_star_weight=q_star_weight,
        method=method,
        warm_start_steps=warm_start_steps,
        engine=engine,
        constrained=constrained,
        report_to=report_to or None,
        seed=seed,
    )
    if warm_start and not fields.get("warm_start_steps"):
        fields["warm_start_steps"] = _WARM_START_STEPS
    lake = fields.get("lake", {}) | lake_settings(pairs, None) | given(size=size_range(size))
    fields["lake"] = task_arguments(lake)
    fields["text"] = text_options(text, system_prompt, examples, fields.get("text"))

    with ProgressBar("starting", transient=True) as bar:

        def show(row: Mapping[str, Any], last_step: int) -> None:
            state = f"reward {row['reward']:.2f}" if "reward" in row else row["phase"]
            bar(row["step"], total=last_step, description=state)
            if "held_out_success" in row:
                bar.console.print(
                    f"step {row['step']}/{last_step}, {row['seconds']:.0f} s: "
                    f"held-out success {row['held_out_success']:.1%}"
                )

        summary = training.train(out, training.TrainConfig(**fields), show)
    if os.environ.get("RANK", "0") == "0":
        names = [name for name in _RESULTS if name in summary]
        if not fields.get("warm_start_steps"):
            names = [name for name in names if name != "success_before_grpo"]
        print_table((name, f"{summary[name]:.1%}") for name in names)
        console.print(f"\nThe curve is in {out / 'curve.png'}")


def quiet_libraries() -> None:
    from transformers.utils import logging

    logging.disable_progress_bar()


def _typed(name: str, value: Any) -> Any:
    from pfl.llm.training import TrainConfig

    hints = typing.get_type_hints(TrainConfig)
    if (hint := hints.get(name)) is None:
        raise ValueError(checks.unknown_name("training setting", name, hints))
    if values.is_none(value):
        return None
    if typing.get_origin(hint) is Mapping:
        if not isinstance(value, dict):
            checks.refuse(name, value, "a table of names and values")
        return {k: _lake_value(k, v) if name == "lake" else v for k, v in value.items()}
    if name == "report_to":
        return value if isinstance(value, list) else [value]
    return values.convert(name, value, hint, str(value).strip())


def _lake_value(name: str, value: Any) -> Any:
    if name in ("max_steps", "seed"):
        return values.to_int(name, value)
    if name == "size":
        return size_range(value)
    return value if name == "preset" else typed_setting(name, value)
