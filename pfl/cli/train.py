"""`pfl train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pfl import experiments
from pfl._io.documents import typed_pairs
from pfl.cli import common
from pfl.cli.common import console
from pfl.cli.layers import LayerOption, named_layers
from pfl.cli.own_code import with_own_code
from pfl.cli.results import print_score

AlgorithmOption = Annotated[
    str, typer.Option("--algo", "--algorithm", help="ppo, recurrent-ppo, a2c or dqn.")
]
StepsOption = Annotated[
    int | None,
    typer.Option(min=1, help="Environment steps to train for. Default: what the algorithm needs."),
]
EnvsOption = Annotated[
    int | None, typer.Option(min=1, help="Lakes played side by side. Default: to suit the steps.")
]
TestMapsOption = Annotated[int, typer.Option(min=1, help="Unseen lakes to score on.")]
HyperOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=VALUE",
        help="An argument of the algorithm: gamma=0.99, learning_rate=lin_1e-3, "
        "policy_kwargs.activation_fn=Tanh. A value like nets.py:Encoder names your own code.",
    ),
]
PolicyOption = Annotated[
    str | None,
    typer.Option(help="An SB3 policy: its name, or nets.py:MyPolicy. Default: by the observation."),
]


TrialOption = Annotated[
    int | None,
    typer.Option(min=1, help="Episodes on one lake that count as one, with memory kept (RL²)."),
]


def _shared_option(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Shared lake")


AgentsOption = Annotated[int | None, _shared_option("Agents per lake, all with one policy.")]
CollisionsOption = Annotated[str | None, _shared_option("block or none.")]
GoalsOption = Annotated[str | None, _shared_option("shared or consumed.")]
RewardsOption = Annotated[str | None, _shared_option("individual, team or zero_sum.")]


def train(
    out: Annotated[
        Path, typer.Option(help="The run's folder. Repeat the command to resume.")
    ] = Path("runs/train"),
    algorithm: AlgorithmOption = "ppo",
    steps: StepsOption = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the network and the episodes.")] = 0,
    n_envs: EnvsOption = None,
    test_maps: TestMapsOption = 1000,
    hyper: HyperOption = None,
    policy: PolicyOption = None,
    curriculum: Annotated[
        str, typer.Option(help="Which lakes to train on: uniform, learnability or regret.")
    ] = "uniform",
    trial_episodes: TrialOption = None,
    agents: AgentsOption = None,
    collisions: CollisionsOption = None,
    goals: GoalsOption = None,
    rewards: RewardsOption = None,
    pairs: common.SetOption = None,
    config: common.ConfigOption = None,
    map_file: common.MapOption = None,
    layer: LayerOption = None,
) -> None:
    """Train an SB3 baseline, and score it on unseen lakes."""
    layers = named_layers(layer)  # first, so that a map may use their letters
    score = experiments.train(
        out,
        common.lake_settings(pairs, config, map_file),
        layers=layers,
        algorithm=algorithm,
        steps=steps,
        seed=seed,
        n_envs=n_envs,
        test_maps=test_maps,
        hyperparameters=hyperparameters(hyper),
        policy=with_own_code(policy),
        curriculum=curriculum,
        trial_episodes=trial_episodes,
        shared=game_rules(agents, collisions=collisions, goals=goals, rewards=rewards),
    )
    print_score(score, algorithm.upper())
    console.print(f"The model, settings, curve and score are in {out}")


def hyperparameters(pairs: list[str] | None) -> dict[str, Any]:
    return with_own_code(typed_pairs("--hyper", pairs, "gamma=0.99"))


def game_rules(agents: int | None, **rules: str | None) -> dict[str, Any] | None:
    given = common.given(**rules)
    if given and agents is None:
        raise ValueError(f"--{next(iter(given))} is for a shared lake; add --agents N")
    return None if agents is None else {"n_agents": agents, **given}
