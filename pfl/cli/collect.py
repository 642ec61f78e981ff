"""`pfl collect`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from pfl import experiments
from pfl.cli import common
from pfl.cli.common import console
from pfl.cli.layers import LayerOption, named_layers


def collect(
    dataset_id: Annotated[str, typer.Argument(help="A Minari id, such as lake/ramp-v0.")],
    behaviour: Annotated[
        str, typer.Option("--behaviour", "--behavior", help="random, expert, ramp or lake-ramp.")
    ] = "ramp",
    streams: Annotated[int, typer.Option(min=1, help="Independent runs of episodes.")] = 1,
    steps: Annotated[int, typer.Option(min=1, help="Steps per stream.")] = 10_000,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the lakes, slips and behaviour.")] = 0,
    out: Annotated[
        Path | None, typer.Option(help="The folder of datasets. Default: Minari's own.")
    ] = None,
    pairs: common.SetOption = None,
    config: common.ConfigOption = None,
    map_file: common.MapOption = None,
    layer: LayerOption = None,
) -> None:
    """Write a Minari dataset with Q* labels. Repeat the command to resume."""
    began, layers = time.perf_counter(), named_layers(layer)
    folder = experiments.collect(
        dataset_id,
        common.lake_settings(pairs, config, map_file),
        layers=layers,
        behaviour=behaviour,
        streams=streams,
        steps=steps,
        seed=seed,
        root=out,
    )
    console.print(
        f"{streams * steps:,} steps are in {folder} ({time.perf_counter() - began:.0f} s)"
    )
    where = "" if out is None else f", with MINARI_DATASETS_PATH set to {out}"
    console.print(f"Open it with minari.load_dataset({dataset_id!r}){where}")
