"""The tasks to train on, and held-out ones that share no terrain with them."""

import warnings
from pathlib import Path
from typing import Any

from pfl.llm.tasks._files import SUFFIXES, read_tasks
from pfl.llm.tasks._sets import TooFewTasksError, make_tasks
from pfl.llm.tasks._sides import terrain_of
from pfl.llm.tasks._task import Task

_MADE_TASKS, _MADE_SIZE = 4000, 4


def load_tasks(config: Any) -> tuple[list[Task], list[Task]]:
    """For a resolved `TrainConfig`."""
    if config.tasks is None:
        return _made(config)
    path = Path(config.tasks)
    train_file = _find(path, "train") if path.is_dir() else path
    if train_file is None:
        raise ValueError(f"{path} has no train.jsonl; `pfl llm tasks --out {path}` makes one")
    train = read_tasks(train_file)
    if train_file.stem == "train" and (test_file := _find(train_file.parent, "test")):
        test = read_tasks(test_file)
    else:
        test_file, test = None, _test_side(train)
    # All of them, since those past `eval_size` may be played later.
    held_out = set(map(terrain_of, test))
    kept = [task for task in train if terrain_of(task) not in held_out]
    if not test or not kept:
        raise ValueError(f"{train_file} has too few terrains to both train on and hold out")
    if test_file and len(kept) < len(train):
        warnings.warn(
            f"{len(train) - len(kept):,} training tasks share a terrain with {test_file}, "
            "and are left out",
            stacklevel=3,
        )
    return kept, test[: config.eval_size]


def _made(config: Any) -> tuple[list[Task], list[Task]]:
    sized = {"size", "preset", "width", "height"} & config.lake.keys()
    lake = config.lake if sized else {"size": _MADE_SIZE, **config.lake}
    try:
        return make_tasks(_MADE_TASKS, config.eval_size, **lake)
    except TooFewTasksError as error:  # Small lakes have few test boards.
        if not 0 < error.made < config.eval_size:
            raise
        return make_tasks(_MADE_TASKS, error.made, **lake)


def _find(folder: Path, stem: str) -> Path | None:
    paths = (folder / f"{stem}{suffix}" for suffix in SUFFIXES)
    return next((path for path in paths if path.exists()), None)


def _test_side(tasks: list[Task]) -> list[Task]:
    """A task for each held-out board. A file that is all on one side gives up a tenth."""
    boards = list({task.board: task for task in tasks}.values())
    test = [task for task in boards if task.is_test]
    if 0 < len(test) < len(boards):
        return test
    terrains = sorted(set(map(terrain_of, boards)))  # They are hashes, so this is a shuffle.
    chosen = set(terrains[: max(1, len(terrains) // 10)])
    return [task for task in boards if terrain_of(task) in chosen]
