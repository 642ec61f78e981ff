"""Minari's HDF5 layout, written so that a kill at any moment leaves a readable dataset.

Minari's own writer appends in place, which a kill can corrupt. Here episodes go into shard files,
and the main file holds links to them. A shard, then the main file, then the metadata are each
replaced atomically, so the metadata never counts an episode that cannot be read.
"""

import io
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
import minari
import numpy as np
from minari.namespace import NAMESPACE_METADATA_FILENAME
from minari.serialization import serialize_space
from minari.storage import get_dataset_path

from pfl._io.atomic import replacing, write_json
from pfl.experiments.datasets._episodes import Episode

_TEXT = h5py.string_dtype()


def folder_of(dataset_id: str, root: str | os.PathLike[str] | None) -> Path:
    return get_dataset_path(dataset_id) if root is None else Path(root, dataset_id)


def is_scrap(folder: Path, file: Path) -> bool:
    """Whether a file is one of ours, in a dataset that has no step yet."""
    metadata = folder / "data" / "metadata.json"
    is_ours = file.parent == metadata.parent and (file == metadata or file.suffix == ".hdf5")
    return is_ours and not (metadata.exists() and json.loads(metadata.read_bytes())["total_steps"])


class Writer:
    def __init__(self, folder: Path, env: gym.Env[Any, Any], about: dict[str, str]) -> None:
        depth = about["dataset_id"].count("/")
        self._namespaces = [path / NAMESPACE_METADATA_FILENAME for path in folder.parents[:depth]]
        self._data = folder / "data"
        self._main, self._metadata_file = (
            self._data / "main_data.hdf5",
            self._data / "metadata.json",
        )
        if self._metadata_file.exists():
            self.metadata = json.loads(self._metadata_file.read_bytes())
            if self.total_steps:
                self._declare_namespaces()
            return
        assert env.spec is not None
        self.metadata = {
            **about,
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

    @property
    def total_steps(self) -> int:
        return self.metadata["total_steps"]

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
        self.metadata["total_steps"] += sum(len(episode.actions) for episode in episodes)
        size = sum(path.stat().st_size for path in self._data.glob("[!.]*"))
        write_json(self._metadata_file, {**self.metadata, "dataset_size": round(size / 1e6, 1)})
        self._declare_namespaces()

    def _declare_namespaces(self) -> None:
        """Minari's `create_namespace` would do it only in Minari's own folder."""
        for path in self._namespaces:
            if not path.exists() and os.access(path.parent, os.W_OK):
                write_json(path, {})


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
    length = len(episode.actions)
    is_last = np.arange(length) == length - 1
    attributes = {
        "stream": episode.stream,
        "expertise": episode.expertise,
        "map": episode.blueprint,
    }
    arrays = {
        "observations": np.array(episode.observations),
        "actions": np.array(episode.actions),
        "rewards": np.array(episode.rewards),
        "terminations": is_last & episode.terminated,
        "truncations": is_last & episode.truncated,
        "infos/q_star": np.array(episode.q_star),
        "infos/map_index": np.full(length + 1, episode.map_index),
    }
    for name, value in {**attributes, "id": number, "total_steps": length}.items():
        array = np.array(value, _TEXT if isinstance(value, str) else None)
        h5py.h5a.create(group, name.encode(), _type_of(array.dtype), _space(())).write(array)
    h5py.h5g.create(group, b"infos")
    for name, array in arrays.items():
        kind = _type_of(array.dtype)
        dataset = h5py.h5d.create(group, name.encode(), kind, _space(array.shape))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, array, kind)


@cache
def _type_of(dtype: np.dtype[Any]) -> Any:
    return h5py.h5t.py_create(dtype, logical=True)


@lru_cache(maxsize=1024)
def _space(shape: tuple[int, ...]) -> Any:
    return h5py.h5s.create_simple(shape)
