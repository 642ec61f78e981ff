"""`pfl ablate`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from pfl import experiments
from pfl.cli import common, train
from pfl.cli.common import console
from pfl.cli.layers import LayerOption, named_layers
from pfl.experiments import STUDY_STEPS


def ablate(
    out: Annotated[
        Path, typer.Option(help="The study's folder. Repeat the command to resume.")
    ] = Path("runs/ablate"),
    remove: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A layer to take out. Default: each feature in turn."),
    ] = None,
    add: Annotated[
        list[str] | None,
        typer.Option(metavar="LAYER", help="A layer to put in, such as 'Sleighs(pairs=1)'."),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Runs per variant.")] = 3,
    algorithm: train.AlgorithmOption = "ppo",
    steps: train.StepsOption = STUDY_STEPS,
    n_envs: train.EnvsOption = 16,
    test_maps: train.TestMapsOption = 1000,
    hyper: train.HyperOption = None,
    backend: Annotated[str, typer.Option(help="joblib, or ray (see RAY_ADDRESS).")] = "joblib",
    workers: Annotated[
        int | None, typer.Option(min=1, help="Runs at once. Default: one per core.")
    ] = None,
    pairs: common.SetOption = None,
    config: common.ConfigOption = None,
    map_file: common.MapOption = None,
    layer: LayerOption = None,
) -> None:
    """Train with each layer removed or added in turn, and compare on the same lakes."""
    layers, added = named_layers(layer), named_layers(add)
    summary = experiments.ablate(
        out,
        common.lake_settings(pairs, config, map_file),
        layers=layers,
        remove=remove or None,
        add=added,
        seeds=seeds,
        algorithm=algorithm,
        steps=steps,
        n_envs=n_envs,
        test_maps=test_maps,
        hyperparameters=train.hyperparameters(hyper),
        backend=backend,
        workers=workers,
    )
    headers = "Variant", "Success", "Best", "Change", "95%\ninterval", "Best's\nchange", "Unpaired"
    table = Table(*headers, box=None, padding=(0, 1, 0, 0))
    for row in summary:
        interval = "" if row["low"] is None else f"{row['low']:+.1%} to {row['high']:+.1%}"
        changes = f"{row['difference']:+.1%}", interval, f"{row['best_difference']:+.1%}"
        scores = f"{row['success']:.1%}", f"{row['best_success']:.1%}"
        compared = () if row is summary[0] else (*changes, str(row["unpaired_lakes"]))
        table.add_row(row["variant"], *scores, *compared)
    console.print(table)
    console.print(f"The tables and the plot are in {out}")
