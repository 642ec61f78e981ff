"""The layers over one core, in hook order, and their combined hooks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pfl.core.grid import CORE_LETTERS, Array
from pfl.core.lake import Lake
from pfl.core.lakes import Lakes
from pfl.core.layer import Layer, known_layers
from pfl.core.tables import Tables, plain_tables
from pfl.core.view import View


class Stack:
    def __init__(self, layers: Iterable[Layer] = ()) -> None:
        self.layers = tuple(sorted(layers, key=lambda layer: (layer.priority, layer.name)))
        self.hiders = self.having("hide")
        self.lake_informers = self.having("lake_info")
        self.observer = next(iter(self.having("observe")), None)
        self.chooser = next(iter(self.having("choose_lakes")), None)
        self.looks = {k: look for layer in self.layers for k, look in layer.looks.items()}
        self.letters = CORE_LETTERS + "".join(layer.letters for layer in self.layers)

    def having(self, hook: str) -> tuple[Layer, ...]:
        return tuple(layer for layer in self.layers if layer._has(hook))

    def plus(self, new: Layer) -> Stack:
        for old in self.layers:
            if old.name == new.name:
                raise ValueError(f"{new.name} is already in this stack; a layer can be used once")
            for clash, what in (
                (old.defines_observation and new.defines_observation, "define the observation"),
                (old._has("choose_lakes") and new._has("choose_lakes"), "choose the next lake"),
                (set(old.letters) & set(new.letters), "claim the same letter"),
                (old.blueprint_key and old.blueprint_key == new.blueprint_key, "save one entry"),
            ):
                if clash:
                    raise ValueError(f"{old.name} and {new.name} both {what}; use one of them")
        return Stack((*self.layers, new))

    @cached_property
    def pays(self) -> dict[str, tuple[float, float]]:
        pays = {"G": (1.0, 1.0)}
        for layer in self.layers:
            pays.update(layer.pays())
        return pays

    @cached_property
    def observes_hidden(self) -> bool:
        return bool(self.hiders and self.observer and self.observer.reads_hidden)

    def clears_trail(self, seeded: bool) -> bool:
        """Whether a reset on the same lake forgets it. A seed must reproduce the observations."""
        return (seeded and self.observes_hidden) or any(h.forgets_trail for h in self.hiders)

    def hidden(self, view: View) -> Array | None:
        masks = [layer.hide(view) for layer in self.hiders]
        return np.logical_or.reduce(masks) if masks else None

    def observe(self, view: View) -> Array:
        assert self.observer is not None
        view.letters = self.letters
        if self.observes_hidden:
            view.hidden = self.hidden(view)
        return self.observer.observe(view)

    def lake_info(self, lake: Lake) -> dict[str, Any]:
        info: dict[str, Any] = {}
        for layer in self.lake_informers:
            info.update(layer.lake_info(lake))
        return info

    def neutral_entries(self, lakes: Lakes) -> dict[str, Any]:
        entries = ((key, layer._neutral_entry(lakes)) for key, layer in self._savers.items())
        return {key: entry for key, entry in entries if entry is not None}

    @cached_property
    def _savers(self) -> dict[str, type[Layer]]:
        savers = (layer for layer in known_layers() if "_neutral_entry" in vars(layer))
        return dict(sorted((layer.blueprint_key or "", layer) for layer in savers))


def compile_tables(layers: Sequence[Layer], lakes: Lakes) -> Tables:
    tables = plain_tables(lakes)
    authors = [layer for layer in layers if layer._has("dynamics")]
    for layer in authors:
        layer.dynamics(lakes, tables)
    if authors:
        tables._check(layer.name for layer in authors)
    return tables
