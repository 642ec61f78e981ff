"""`pfl ablate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pfl import experiments
from pfl._io.documents import parse_document
from pfl._io.settings import typed_setting
from pfl._io.values import split_pairs, to_float
from pfl.cli import common, train
from pfl.cli.common import console
from pfl.cli.layers import LayerOption, named_layers
from pfl.cli.own_code import own_code, with_own_code
from pfl.cli.results import print_summary
from pfl.preset import setting_names


def ablate(
    out: Annotated[
        Path, typer.Option(help="The study's folder. Its finished runs are reused.")
    ] = Path("runs/ablate"),
    remove: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A layer to take out. Default: each feature in turn."),
    ] = None,
    add: Annotated[
        list[str] | None,
        typer.Option(metavar="LAYER", help="A layer to put in, such as 'Sleighs(pairs=1)'."),
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B,...",
            help="Values to try for a setting, a layer's argument (Wind.prob), a hyperparameter "
            "or a game rule. Repeat it for a grid.",
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Runs per variant.")] = 3,
    learner: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:FN", help="In place of SB3: fn(make_env, seed, steps) -> a policy."
        ),
    ] = None,
    algorithm: train.AlgorithmOption = "ppo",
    steps: train.StepsOption = None,
    n_envs: train.EnvsOption = None,
    test_maps: train.TestMapsOption = 1000,
    hyper: train.HyperOption = None,
    policy: train.PolicyOption = None,
    backend: Annotated[str, typer.Option(help="joblib, or ray (see RAY_ADDRESS).")] = "joblib",
    workers: Annotated[
        int | None, typer.Option(min=1, help="Runs at once. Default: one per core.")
    ] = None,
    trial_episodes: train.TrialOption = None,
    agents: train.AgentsOption = None,
    collisions: train.CollisionsOption = None,
    goals: train.GoalsOption = None,
    rewards: train.RewardsOption = None,
    pairs: common.SetOption = None,
    config: common.ConfigOption = None,
    map_file: common.MapOption = None,
    layer: LayerOption = None,
) -> None:
    """Train with layers removed or added, or settings varied, and compare on the same lakes."""
    layers, added = named_layers(layer), named_layers(add)
    summary = experiments.ablate(
        out,
        common.lake_settings(pairs, config, map_file),
        layers=layers,
        remove=remove or None,
        add=added,
        vary=sweep_of(vary),
        seeds=seeds,
        learner=None if learner is None else own_code("--learner", learner),
        algorithm=algorithm,
        steps=steps,
        n_envs=n_envs,
        test_maps=test_maps,
        hyperparameters=train.hyperparameters(hyper),
        policy=with_own_code(policy),
        shared=train.game_rules(agents, collisions=collisions, goals=goals, rewards=rewards),
        trial_episodes=trial_episodes,
        backend=backend,
        workers=workers,
    )
    print_summary(summary)
    console.print(f"The tables and the plots are in {out}")


def sweep_of(pairs: list[str] | None) -> dict[str, list[Any]]:
    sweep = {}
    for name, text in split_pairs("--vary", pairs, "mirror_prob=0,0.3,0.6"):
        if name in sweep:
            raise ValueError(f"--vary {name} is given twice; list all its values in one")
        values = parse_document(f"[{text}]", ".yaml", f"--vary {name}")
        if name in (*setting_names(), "max_episode_steps"):
            sweep[name] = [typed_setting(name, value) for value in values]
        else:
            sweep[name] = with_own_code([_fraction(name, value) for value in values])
    return sweep


def _fraction(name: str, value: Any) -> Any:
    is_fraction = isinstance(value, str) and "/" in value and value.replace("/", "", 1).isdigit()
    return to_float(name, value) if is_fraction else value
