"""The layers over one core, in hook order, and their combined hooks."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pfl.core.grid import CORE_LETTERS, Array
from pfl.core.lakes import Lakes
from pfl.core.layer import Layer
from pfl.core.tables import Tables, plain_tables
from pfl.core.view import View

if TYPE_CHECKING:
    from pfl.core.lake import Lake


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
        return tuple(layer for layer in self.layers if layer.implements(hook))

    def plus(self, new: Layer) -> Stack:
        for old in self.layers:
            if old.name == new.name:
                raise ValueError(f"{new.name} is already in this stack; a layer can be used once")
            for clash, what in (
                (old.defines_observation and new.defines_observation, "define the observation"),
                (old is self.chooser and new.implements("choose_lakes"), "choose the next lake"),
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

    def compile(self, lakes: Lakes) -> Tables:
        tables, authors = plain_tables(lakes, self.letters), self.having("dynamics")
        for layer in authors:
            layer.dynamics(lakes, tables)
        if authors:
            tables._check(layer.name for layer in authors)
        return tables
