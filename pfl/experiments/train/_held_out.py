"""Whether a score's lakes are held out from the training, and if not, why."""

from typing import Any

import numpy as np

from pfl.core.wrapped import world_of
from pfl.experiments._recipe import terrains_of
from pfl.experiments.train._run import Run


def standing(trained: Run, tested: Run, old_split: bool = False) -> dict[str, Any]:
    """The entries `split`, `fixed_map`, `held_out` and `not_held_out_as` of a score."""
    reason = _reason(trained, tested, old_split)
    split = "test" if tested.recipe.can_hold_out else None
    where = {"split": split, "fixed_map": tested.recipe.is_fixed}
    return where | {"held_out": reason is None, "not_held_out_as": reason}


def _reason(trained: Run, tested: Run, old_split: bool) -> str | None:
    if tested.recipe.is_fixed:
        return "it is a fixed map"
    if not tested.recipe.can_hold_out:
        return f"these settings allow too few terrains (about {tested.recipe.terrain_count})"
    if old_split:
        return "the run was trained under an older rule for the split"
    if not trained.recipe.can_hold_out:
        return "the run had too few terrains to keep to the train split"
    if seen := _listed_for_training(trained, tested):
        return f"the terrain of {seen} of them is among the blueprints in maps"
    return None


def _listed_for_training(trained: Run, tested: Run) -> int:
    """The split has no say over a blueprint."""
    world = world_of(trained.stack("train"))
    if not (listed := world.stack.lake_list):
        return 0
    is_blueprint = np.array([not isinstance(entry, int) for entry in listed.entries])
    if not is_blueprint.any():
        return 0
    tests = terrains_of(world_of(tested.stack("test")), np.arange(tested.scored_maps))
    trained_on = set(terrains_of(world, listed.numbers[is_blueprint]).tolist())
    return sum(terrain in trained_on for terrain in tests.tolist())
