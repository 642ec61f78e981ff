"""`pfl score`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pfl import experiments
from pfl._io.documents import typed_pairs
from pfl.cli import common
from pfl.cli.ablate import sweep_of
from pfl.cli.common import console
from pfl.cli.layers import LayerOption, named_layers
from pfl.cli.results import print_score, print_summary
from pfl.preset import setting_names


def score(
    folder: Annotated[Path, typer.Argument(help="The folder of a finished run or study.")],
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=A,B,...", help="Values to try. Repeat it for a grid."),
    ] = None,
    test_maps: Annotated[
        int | None, typer.Option(min=1, help="Lakes to score on. Default: as the run did.")
    ] = None,
    pairs: common.SetOption = None,
    config: common.ConfigOption = None,
    map_file: common.MapOption = None,
    layer: LayerOption = None,
) -> None:
    """Score a finished run or study on other settings, without training again."""
    layers, sweep = named_layers(layer), sweep_of(vary)
    changes = changes_of(pairs, config, map_file)
    result = experiments.score(folder, changes, layers=layers, vary=sweep, test_maps=test_maps)
    scores = result if isinstance(result, list) else [result]
    if "variant" in scores[0]:
        print_summary(scores)
    else:
        for one in scores:
            if sweep:
                console.print(", ".join(f"{name}={one[name]}" for name in sweep))
            print_score(one, "the policy")
    places = {Path(one["folder"]) for one in scores}
    console.print(f"The scores are in {places.pop() if len(places) == 1 else folder / 'scores'}")


def changes_of(pairs: list[str] | None, config: Path | None, map_file: Path | None) -> Any:
    """A trained run also takes its layers' arguments and its game's rules from `--set`."""
    presets = (*setting_names(), "max_episode_steps")
    own = [pair for pair in pairs or () if pair.partition("=")[0].strip() in presets]
    others = [pair for pair in pairs or () if pair not in own]
    return common.lake_settings(own, config, map_file) | typed_pairs("--set", others, "Wind.prob=1")
