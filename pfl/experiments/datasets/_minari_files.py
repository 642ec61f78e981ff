"""Minari's HDF5 layout, written so that a kill at any moment leaves a readable dataset.

Minari's own writer appends in place, which a kill can corrupt, and on episodes this short its
chunked arrays take four times the space. Here episodes go into shard files, and the main file holds
links to them. A shard, then the main file, then the metadata are each replaced atomically, so the
metadata never counts an episode that cannot be read.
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
from minari.data_collector.callbacks import EpisodeMetadataCallback
from minari.namespace import NAMESPACE_METADATA_FILENAME
from minari.serialization import serialize_space
from minari.storage import get_dataset_path

from pfl._io.atomic import write_bytes, write_json
from pfl.core.model.grid import Array
from pfl.core.wrapped import world_of
from pfl.experiments.datasets._episodes import Episode, stacked

_TEXT = h5py.string_dtype()
_COMPACT = h5py.h5p.create(h5py.h5p.GROUP_CREATE)
_COMPACT.set_attr_phase_change(16, 16)  # past the usual 8, attributes get an index of kilobytes
_WITH_PARENTS = h5py.h5p.create(h5py.h5p.LINK_CREATE)
_WITH_PARENTS.set_create_intermediate_group(True)


def folder_of(dataset_id: str, root: str | os.PathLike[str] | None) -> Path:
    return get_dataset_path(dataset_id) if root is None else Path(root, dataset_id)


def is_scrap(folder: Path, file: Path) -> bool:
    """Whether a file is one of ours, in a dataset that has no step yet."""
    metadata = folder / "data" / "metadata.json"
    is_ours = file.parent == metadata.parent and (file == metadata or file.suffix == ".hdf5")
    return is_ours and not (metadata.exists() and json.loads(metadata.read_bytes())["total_steps"])


class Writer:
    def __init__(self, folder: Path, env: gym.Env[Any, Any], about: dict[str, str]) -> None:
        self._is_fixed = world_of(env).fixed is not None
        depth = about["dataset_id"].count("/")
        self._namespaces = [path / NAMESPACE_METADATA_FILENAME for path in folder.parents[:depth]]
        self._data = folder / "data"
        self._main, self._metadata_file = (
            self._data / "main_data.hdf5",
            self._data / "metadata.json",
        )
        if self._metadata_file.exists():
            self.metadata = json.loads(self._metadata_file.read_bytes())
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
                arrays = _arrays(episode)
                attributes = _attributes(number, episode, self._is_fixed)
                _write_group(file.id, name, attributes | EpisodeMetadataCallback()(arrays), arrays)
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
    write_bytes(path, content.getbuffer())


def _attributes(number: int, episode: Episode, is_fixed: bool) -> dict[str, Any]:
    attributes = {
        "id": number,
        "total_steps": len(episode.actions),
        "seed": episode.seed,
        "options/map_index": None if is_fixed else episode.map_index,
        "stream": episode.stream,
        "expertise": episode.expertise,
        "map": episode.blueprint,
    }
    return {name: value for name, value in attributes.items() if value is not None}


def _arrays(episode: Episode) -> dict[str, Array]:
    length = len(episode.actions)
    is_last = np.arange(length) == length - 1
    return {
        **_by_path("observations", stacked(episode.observations)),
        "actions": np.array(episode.actions),
        "rewards": np.array(episode.rewards),
        "terminations": is_last & episode.terminated,
        "truncations": is_last & episode.truncated,
        **{f"infos/{name}": np.array(values) for name, values in episode.infos.items()},
        "infos/map_index": np.full(length + 1, episode.map_index),
        # `minari.combine_datasets` keeps the infos, but no attribute of ours.
        "infos/map": np.array([episode.blueprint, *[""] * length], _TEXT),
    }


def _by_path(path: str, value: Any) -> dict[str, Array]:
    """A dict of arrays is a group."""
    if not isinstance(value, dict):
        return {path: value}
    return {k: v for key in value for k, v in _by_path(f"{path}/{key}", value[key]).items()}


def _write_group(
    file: Any, name: str, attributes: dict[str, Any], arrays: dict[str, Array]
) -> None:
    """On arrays this small, h5py's low-level calls take a fraction of the time of its others."""
    group = h5py.h5g.create(file, name.encode(), gcpl=_COMPACT)
    for key, value in attributes.items():
        array = np.array(value, _TEXT if isinstance(value, str) else None)
        h5py.h5a.create(group, key.encode(), _type_of(array.dtype), _space(())).write(array)
    for key, array in arrays.items():
        kind, space = _type_of(array.dtype), _space(array.shape)
        dataset = h5py.h5d.create(group, key.encode(), kind, space, lcpl=_WITH_PARENTS)
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, array, None if array.dtype == _TEXT else kind)


@cache
def _type_of(dtype: np.dtype[Any]) -> Any:
    return h5py.h5t.py_create(dtype, logical=True)


@lru_cache(maxsize=1024)
def _space(shape: tuple[int, ...]) -> Any:
    return h5py.h5s.create_simple(shape)
