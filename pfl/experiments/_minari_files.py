"""Minari's HDF5 layout, written so that a kill at any moment leaves a readable dataset.

Minari's own writer appends in place, which a kill can corrupt. Here episodes go into shard files,
and the main file holds links to them. A shard, then the main file, then the metadata are each
replaced atomically, so the metadata never counts an episode that cannot be read.
"""

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
import minari
import numpy as np
from minari.serialization import serialize_space

from pfl._io.atomic import replacing, write_json
from pfl.experiments._episodes import Episode

_TEXT = h5py.string_dtype()


class DatasetWriter:
    def __init__(self, folder: Path, env: gym.Env[Any, Any], description: dict[str, Any]) -> None:
        self._data = folder / "data"
        self._main, self._metadata_file = (
            self._data / "main_data.hdf5",
            self._data / "metadata.json",
        )
        if self._metadata_file.exists():
            self.metadata = json.loads(self._metadata_file.read_bytes())
            return
        assert env.spec is not None
        self.metadata = {
            **description,
            "total_episodes": 0,
            "total_steps": 0,
            "data_format": "hdf5",
            "jpeg_encoding": False,
            "observation_space": serialize_space(env.observation_space),
            "action_space": serialize_space(env.action_space),
            "env_spec": env.spec.to_json(),
            "minari_version": minari.__version__,
        }
        with _hdf5(self._main):
            pass
        write_json(self._metadata_file, self.metadata)

    def append(self, episodes: Sequence[Episode]) -> None:
        first = self.metadata["total_episodes"]
        names = [f"episode_{first + rank}" for rank in range(len(episodes))]
        shard = self._data / f"episodes_from_{first}.hdf5"
        with _hdf5(shard) as file:
            for number, (name, episode) in enumerate(zip(names, episodes, strict=True), first):
                _write_episode(h5py.h5g.create(file.id, name.encode()), number, episode)
        with _hdf5(self._main, extend=True) as file:
            links = file.id.links
            for link in map(str.encode, names):
                if not links.exists(link):  # a killed run may have got this far
                    links.create_external(link, shard.name.encode(), link)
        self.metadata["total_episodes"] += len(episodes)
        self.metadata["total_steps"] += sum(map(len, episodes))
        size = sum(path.stat().st_size for path in self._data.glob("[!.]*"))
        write_json(self._metadata_file, {**self.metadata, "dataset_size": round(size / 1e6, 1)})


@contextmanager
def _hdf5(path: Path, extend: bool = False) -> Iterator[Any]:
    """Builds the file in memory, so that a full disk raises OSError rather than upsetting HDF5."""
    content = io.BytesIO(path.read_bytes() if extend else b"")
    with h5py.File(content, "r+" if extend else "w", libver="v108") as file:
        yield file
    with replacing(path) as partial:
        partial.write_bytes(content.getbuffer())


def _write_episode(group: Any, number: int, episode: Episode) -> None:
    """On arrays this small, h5py's low-level calls take a fraction of the time of its others."""
    for name, value in {**episode.attributes, "id": number, "total_steps": len(episode)}.items():
        array = np.array(value, _TEXT if isinstance(value, str) else None)
        h5py.h5a.create(group, name.encode(), _type_of(array.dtype), _space(())).write(array)
    h5py.h5g.create(group, b"infos")
    for name, array in episode.arrays.items():
        kind = _type_of(array.dtype)
        dataset = h5py.h5d.create(group, name.encode(), kind, _space(array.shape))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, array, kind)


@cache
def _type_of(dtype: np.dtype[Any]) -> Any:
    return h5py.h5t.py_create(dtype, logical=True)


@lru_cache(maxsize=1024)
def _space(shape: tuple[int, ...]) -> Any:
    return h5py.h5s.create_simple(shape)
