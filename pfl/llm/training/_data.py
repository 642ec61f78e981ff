"""The tasks to train on, and held-out ones that share no layout with them."""

import warnings
import zlib
from pathlib import Path

from pfl.llm.tasks._files import SUFFIXES, read_tasks
from pfl.llm.tasks._sets import make_tasks
from pfl.llm.tasks._task import Task
from pfl.llm.training._config import TrainConfig

_MADE_TASKS = 4000


def load_tasks(config: TrainConfig) -> tuple[list[Task], list[Task]]:
    if config.tasks is None:
        sized = {"size", "preset", "width", "height"} & config.lake.keys()
        lake = config.lake if sized else {"size": 3, **config.lake}
        return make_tasks(_MADE_TASKS, config.eval_size, **lake)

    path = Path(config.tasks)
    train_file = _find(path, "train") if path.is_dir() else path
    if train_file is None:
        raise ValueError(f"{path} has no train.jsonl; `pfl llm tasks --out {path}` makes one")
    train = read_tasks(train_file)
    if train_file.stem == "train" and (test_file := _find(train_file.parent, "test")):
        test = read_tasks(test_file, config.eval_size)
    else:
        test_file, test = None, _one_layout_in_ten(train)[: config.eval_size]
    held_out = {task.board for task in test}
    kept = [task for task in train if task.board not in held_out]
    if not test or not kept:
        raise ValueError(f"{train_file} has too few layouts to both train on and hold out")
    if test_file and len(kept) < len(train):
        warnings.warn(
            f"{len(train) - len(kept):,} training tasks share a layout with {test_file}, "
            "and are left out",
            stacklevel=3,
        )
    return kept, test


def _find(folder: Path, stem: str) -> Path | None:
    paths = (folder / f"{stem}{suffix}" for suffix in SUFFIXES)
    return next((path for path in paths if path.exists()), None)


def _one_layout_in_ten(tasks: list[Task]) -> list[Task]:
    layouts = {task.board: task for task in tasks}
    shuffled = sorted(layouts, key=lambda board: zlib.crc32("/".join(board).encode()))
    return [layouts[board] for board in shuffled[: max(1, len(layouts) // 10)]]
