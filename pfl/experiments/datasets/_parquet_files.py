"""A dataset as two Parquet tables, each a folder of parts, so that a kill leaves both readable.

A part of `lakes` is written before its part of `steps`, and counts only once that is there.
"""

import json
import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pfl._io.atomic import write_bytes
from pfl.core.model.grid import Array
from pfl.core.model.observations import each
from pfl.experiments.datasets._episodes import Episode, stacked


def folder_of(dataset_id: str, root: str | os.PathLike[str] | None) -> Path:
    return Path("datasets" if root is None else root, dataset_id)


def is_scrap(folder: Path, file: Path) -> bool:
    """Whether a file is one of ours that holds no step."""
    is_ours = file.parent == folder / "lakes" and file.match("part-*.parquet")
    return is_ours and not (folder / "steps" / file.name).exists()


class Writer:
    def __init__(self, folder: Path, env: gym.Env[Any, Any], about: dict[str, str]) -> None:
        self._folder, self._about = folder, about
        self.total_steps, self._episodes = 0, 0
        self._lakes: set[int] = set()
        for part in sorted(folder.glob("steps/part-*.parquet")):
            episodes = _read(part, "episode")
            self.total_steps += len(episodes)
            self._episodes = int(episodes[-1]) + 1
            self._lakes.update(_read(folder / "lakes" / part.name, "map_index").tolist())

    def append(self, episodes: Sequence[Episode]) -> None:
        name = f"part-{self._episodes:011}.parquet"
        lakes = {e.map_index: e.blueprint for e in episodes if e.map_index not in self._lakes}
        columns = {
            "map_index": pa.array(list(lakes), pa.int64()),
            "map": pa.array(list(lakes.values()), pa.string()),
        }
        _write(self._folder / "lakes" / name, pa.table(columns))
        _write(self._folder / "steps" / name, steps := self._steps(episodes))
        self._lakes.update(lakes)
        self._episodes += len(episodes)
        self.total_steps += len(steps)

    def _steps(self, episodes: Sequence[Episode]) -> pa.Table:
        lengths = np.array([len(episode.actions) for episode in episodes])
        owner = np.repeat(np.arange(len(episodes)), lengths)  # each step's episode
        step = np.arange(len(owner)) - (lengths.cumsum() - lengths)[owner]
        before = np.arange(len(owner)) + owner  # its place among the observations
        is_last = step == lengths[owner] - 1
        fields = dict(zip(Episode._fields, zip(*episodes, strict=True), strict=True))

        def joined(field: str, dtype: Any) -> Array:
            return np.array(list(chain.from_iterable(fields[field])), dtype)

        def repeated(field: str) -> Array:
            return np.array(fields[field])[owner]

        seen = stacked(chain.from_iterable(fields["observations"]))
        infos = {
            name: np.array([value for own in fields["infos"] for value in own[name]])
            for name in episodes[0].infos
        }
        columns = {
            "stream": repeated("stream"),
            "episode": self._episodes + owner,
            "step": step,
            "map_index": repeated("map_index"),
            "expertise": repeated("expertise"),
            "observation": _column(seen, before),
            **{name: _column(values, before) for name, values in infos.items()},
            "action": joined("actions", np.int64),
            "reward": joined("rewards", np.float64),
            "terminated": repeated("terminated") & is_last,
            "truncated": repeated("truncated") & is_last,
            "next_observation": _column(seen, before + 1),
            **{f"next_{name}": _column(values, before + 1) for name, values in infos.items()},
        }
        shape = json.dumps(each(lambda values: values.shape[1:], seen))
        return pa.table(columns, metadata={**self._about, "observation_shape": shape})


def _column(values: Any, rows: Array) -> Any:
    """A row's array is stored flat, and a dict as a struct."""
    if isinstance(values, dict):
        entries = [_column(entry, rows) for entry in values.values()]
        return pa.StructArray.from_arrays(entries, list(values))
    if values.ndim == 1:
        return values[rows]
    return pa.FixedSizeListArray.from_arrays(values[rows].ravel(), values[0].size)


def _read(path: Path, column: str) -> Array:
    with pq.ParquetFile(path) as file:
        return file.read([column], use_threads=False)[column].to_numpy()


def _write(path: Path, table: pa.Table) -> None:
    pq.write_table(table, content := pa.BufferOutputStream(), compression="zstd")
    write_bytes(path, content.getvalue())
