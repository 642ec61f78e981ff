"""The layers over one core, in hook order, and their combined hooks."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.limits import MAX_EVENTS, MAX_MODES, MAX_STATES
from pfl.core.model.grid import CORE_LETTERS, Array
from pfl.core.model.lake import Lake
from pfl.core.model.lake_list import LakeList
from pfl.core.model.observations import appended
from pfl.core.model.view import View
from pfl.core.stack.layer import Layer


class Stack:
    def __init__(self, layers: Iterable[Layer] = ()) -> None:
        self.as_wrapped = tuple(layers)
        self.layers = tuple(sorted(self.as_wrapped, key=lambda layer: (layer.priority, layer.name)))
        self.hiders = self.having("hide")
        self.lake_informers = self.having("lake_info")
        self.shares_rewards = bool(self.having("shared_reward"))
        self.observer = next(iter(self.having("observe")), None)
        self.featurers = self.having("features")
        self.observes = bool(self.observer or self.featurers)  # more than an index
        self.reads_last_step = any(layer.reads_last_step for layer in self.layers)
        self.shows_last_step = any(layer.reads_last_step for layer in self.featurers)
        self.chooser = next(iter(self.having("choose_lakes")), None)
        self.landscaper = next(iter(self.having("draw_terrain")), None)
        self.spares_routes = bool(self.landscaper and self.landscaper.holes_in_dead_ends)
        self.values_to_come = {name for layer in self.layers for name in layer.values_to_come}
        self.ends_moves = bool(self.having("move_ends"))
        self.looks = {k: look for layer in self.layers for k, look in layer.looks.items()}
        self.letters = CORE_LETTERS + "".join(layer.letters for layer in self.layers)

    def having(self, hook: str) -> tuple[Layer, ...]:
        return tuple(layer for layer in self.layers if layer.implements(hook))

    @property
    def lake_list(self) -> LakeList | None:
        return self.chooser.lake_list if self.chooser else None

    def numbers_of(self, indices: Array) -> Array:
        """The lake numbers for some values of `map_index`."""
        return self.lake_list.numbers_of(indices) if self.lake_list else indices

    @cached_property
    def stateful(self) -> tuple[Layer, ...]:
        """The layers that have modes. The first one's is the lowest digit of the stack's mode."""
        for layer in self.layers:
            count = layer.mode_count if layer.implements("next_mode") else 1
            checks.integer(f"{layer.name}.mode_count", count, 1)
            if type(layer).mode_count != 1 and not layer.implements("next_mode"):
                raise ValueError(f"{layer.name} has a mode_count, but no next_mode to change it")
            if layer.implements("next_mode") and not _declares(layer, "mode_count"):
                raise ValueError(
                    f"{layer.name} has a next_mode, but no mode_count; set one on the class, or "
                    "before super().__init__"
                )
        return tuple(layer for layer in self.having("next_mode") if layer.mode_count > 1)

    @cached_property
    def modes(self) -> int:
        return math.prod(int(layer.mode_count) for layer in self.stateful)

    @cached_property
    def eventful(self) -> tuple[Layer, ...]:
        """The layers that have events. The last one's is the lowest digit of the stack's event."""
        for layer in self.layers:
            count = checks.integer(f"{layer.name}.event_count", layer.event_count, 1)
            if count > 1 and not layer.implements("event_chances"):
                raise ValueError(f"{layer.name} has an event_count, but no event_chances")
            if layer.implements("event_chances") and not _declares(layer, "event_count"):
                raise ValueError(
                    f"{layer.name} has event_chances, but no event_count; set one on the class, or "
                    "before super().__init__"
                )
        return tuple(layer for layer in self.layers if layer.event_count > 1)

    @cached_property
    def events(self) -> int:
        return math.prod(int(layer.event_count) for layer in self.eventful)

    @cached_property
    def for_routes(self) -> Stack:
        """Without the modes that cannot change where the agent can go."""
        return self.without([layer.name for layer in self.stateful if layer.keeps_routes])

    def stride(self, layer: Layer) -> int:
        below = takewhile(lambda other: other.name != layer.name, self.stateful)
        return math.prod(other.mode_count for other in below)

    def has_modes(self, layer: Layer) -> bool:
        return any(other.name == layer.name for other in self.stateful)

    def mode_of(self, layer: Layer, modes: Array) -> Array:
        """A layer's own digit of the stack's modes."""
        return modes // self.stride(layer) % (layer.mode_count if self.has_modes(layer) else 1)

    def check_size(self, tiles: int) -> None:
        if self.modes > MAX_MODES or self.modes * tiles > MAX_STATES:
            counts = " x ".join(f"{one.name} ({_count(one.mode_count)})" for one in self.stateful)
            raise ValueError(
                f"too many modes: {counts}. The limits are {MAX_MODES:,} modes, and "
                f"{MAX_STATES:,} states, which is {MAX_STATES // tiles:,} modes on this canvas"
            )
        if self.events > (most := min(MAX_EVENTS, MAX_STATES // (self.modes * tiles))):
            counts = " x ".join(f"{one.name} ({_count(one.event_count)})" for one in self.eventful)
            raise ValueError(
                f"too many events: {counts}. The limits are {MAX_EVENTS} combinations, and "
                f"{MAX_STATES:,} for states x events, which leaves {most} here"
            )

    def without(self, names: Container[str]) -> Stack:
        kept = [layer for layer in self.as_wrapped if layer.name not in names]
        return self if len(kept) == len(self.layers) else Stack(kept)

    def plus(self, new: Layer) -> Stack:
        for old in self.layers:
            if old.name == new.name:
                raise ValueError(f"{new.name} is already in this stack; a layer can be used once")
            for clash, what in (
                (old.defines_observation and new.defines_observation, "define the observation"),
                (old is self.chooser and new.implements("choose_lakes"), "choose the next lake"),
                (old is self.landscaper and new.implements("draw_terrain"), "draw the terrain"),
                (set(old.letters) & set(new.letters), "claim the same letter"),
                (old.blueprint_key and old.blueprint_key == new.blueprint_key, "save one entry"),
            ):
                if clash:
                    raise ValueError(f"{old.name} and {new.name} both {what}; use one of them")
        return Stack((*self.as_wrapped, new))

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
        for layer in self.hiders:  # on every reset, where a generator's cost would show
            if layer.forgets_trail:
                return True
        return seeded and self.observes_hidden

    def hidden(self, view: View) -> Array | None:
        masks = [layer.hide(self._for(layer, view)) for layer in self.hiders]
        return np.logical_or.reduce(masks) if masks else None

    def observe(self, view: View) -> Any:
        view.letters, view.looks = self.letters, self.looks
        if self.observes_hidden:
            view.hidden = self.hidden(view)
        seen: Any
        if self.observer:
            seen = self.observer.observe(self._for(self.observer, view))
        else:
            seen = view.index.astype(np.int64)
        if not self.featurers:
            return seen
        if self.observer is None:
            seen = seen[:, None] == np.arange(self.modes * math.prod(view.shape))
        elif not isinstance(seen, dict):
            if len(seen):  # a single env need not have worked out its space
                self.check_flattens(seen[0])
            seen = seen.reshape(len(seen), -1)
        for layer in self.featurers:
            seen = appended(seen, self.features(layer, view))
        return seen

    def features(self, layer: Layer, view: View) -> Array:
        return np.asarray(layer.features(self._for(layer, view)))

    def _for(self, layer: Layer, view: View) -> View:
        if self.stateful:
            view._digit = (
                (self.stride(layer), layer.mode_count) if self.has_modes(layer) else (1, 1)
            )
        return view

    def check_flattens(self, box: Any) -> None:
        """Refuses to add features to a picture. `box` is a Box or one observation, else None."""
        if self.observer and (box is None or (box.dtype == np.uint8 and len(box.shape) > 2)):
            raise ValueError(
                f"{self.featurers[0].name} adds to the observation as a flat vector, which would "
                f"spoil that of {self.observer.name}; use another observation"
            )

    def lake_info(self, lake: Lake) -> dict[str, Any]:
        info: dict[str, Any] = {}
        for layer in self.lake_informers:
            info.update(layer.lake_info(lake))
        return info


def _declares(layer: Layer, attribute: str) -> bool:
    owners = (layer, *type(layer).__mro__)
    return any(attribute in vars(owner) for owner in owners if owner not in Layer.__mro__)


def _count(modes: int) -> str:
    return f"{modes:,}" if modes < 2**40 else f"about 2**{int(modes).bit_length() - 1}"
