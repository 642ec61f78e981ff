"""`pfl collect`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from pfl import experiments
from pfl.cli import common
from pfl.cli.common import console
from pfl.cli.layers import LayerOption, named_layers
from pfl.cli.own_code import with_own_code
from pfl.cli.train import TrialOption


def collect(
    dataset_id: Annotated[str, typer.Argument(help="Its name, such as lake/ramp-v0.")],
    behaviour: Annotated[
        str,
        typer.Option(
            "--behaviour",
            "--behavior",
            help="random, expert, ramp, lake-ramp, a folder of pfl train, or agent.py:policy.",
        ),
    ] = "ramp",
    streams: Annotated[int, typer.Option(min=1, help="Independent runs of episodes.")] = 1,
    steps: Annotated[int, typer.Option(min=1, help="Steps per stream.")] = 10_000,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the lakes, slips and behaviour.")] = 0,
    format: Annotated[str, typer.Option(help="minari, or parquet: faster and smaller.")] = "minari",
    out: Annotated[
        Path | None,
        typer.Option(
            help="The folder of datasets. Default: Minari's own, or for Parquet ./datasets."
        ),
    ] = None,
    pairs: common.SetOption = None,
    config: common.ConfigOption = None,
    map_file: common.MapOption = None,
    layer: LayerOption = None,
    trial_episodes: TrialOption = None,
) -> None:
    """Write a dataset with Q* labels. Repeat the command to resume."""
    began, layers = time.perf_counter(), named_layers(layer)
    folder = experiments.collect(
        dataset_id,
        common.lake_settings(pairs, config, map_file),
        layers=layers,
        behaviour=_behaviour(behaviour),
        streams=streams,
        steps=steps,
        seed=seed,
        format=format,
        root=out,
        trial_episodes=trial_episodes,
    )
    console.print(
        f"{streams * steps:,} steps are in {folder} ({time.perf_counter() - began:.0f} s)"
    )
    if format == "parquet":
        console.print(f"Open it with pandas.read_parquet({str(folder / 'steps')!r})")
        return
    where = "" if out is None else f", with MINARI_DATASETS_PATH set to {out}"
    console.print(f"Open it with minari.load_dataset({dataset_id!r}){where}")


def _behaviour(text: str) -> Any:
    is_ours = text in ("random", "expert", "ramp", "lake-ramp")  # even beside a folder of that name
    if not is_ours and Path(text).is_dir():
        return experiments.load_model(text)
    return with_own_code(text)
