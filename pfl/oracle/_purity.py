"""Notices a policy that being asked changes, and a layer whose hooks are not pure."""

import random
import sys
import zlib
from collections import deque
from collections.abc import Iterator
from functools import cache, partial
from io import IOBase
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from pfl._io.sources import is_installed
from pfl.core.model.view import View
from pfl.core.world import World

T = TypeVar("T")
_ATOMS = (int, float, complex, str, bytes, type(None), np.generic)
_LAKES_TWICE = 8


class NotMemoryless(ValueError):
    """Its message is the reason, as a clause."""


class Changed(NotMemoryless):
    def __init__(self) -> None:
        super().__init__(
            "being asked changes something in the policy; if it remembers, pass it as "
            "oracle.WithMemory"
        )


class Watch:
    """Compares what a policy holds with what it held at first.

    That is its attributes, its closure and the globals that it names, through the user's own code
    and plain containers. What a library's object does inside, such as caching, is its own affair.
    """

    def __init__(self, policy: Any) -> None:
        self._policy, self._calls = policy, 0
        # The objects are kept too, so that no new one takes the id of one that has gone.
        self._first, self._kept = _snapshot(policy)
        self._luck = self._generator_states()

    def has_changed(self) -> bool:
        return bool(_snapshot(self._policy)[0] != self._first)

    def has_drawn(self) -> bool:
        """Whether a random generator has moved on: one that it holds, or a global one."""
        return not data_equivalence(self._generator_states(), self._luck, exact=True)

    def _generator_states(self) -> list[Any]:
        states: list[Any] = [hash(random.getstate()), np.random.get_state(legacy=False)]  # noqa: NPY002
        for thing in self._kept.values():
            if isinstance(thing, np.random.Generator):
                states.append(thing.bit_generator.state)
            elif type(thing) is random.Random:
                states.append(hash(thing.getstate()))
            elif isinstance(thing, np.random.RandomState):
                states.append(thing.get_state(legacy=False))
        return states

    def after(self, answer: T) -> T:
        if self.has_changed():
            raise Changed
        return answer

    def now_and_then(self, answer: T, calls: int = 1) -> T:
        """Looks after each of the first few calls, and then whenever their number has doubled."""
        before, self._calls = self._calls, self._calls + calls
        due = before < 16 or self._calls.bit_length() > before.bit_length()
        return self.after(answer) if due else answer


def _snapshot(policy: Any) -> tuple[list[Any], dict[int, Any]]:
    marks, seen, waiting = list[Any](), dict[int, Any](), [policy]
    while waiting:
        thing = waiting.pop()
        if isinstance(thing, _ATOMS):
            marks.append(thing if thing == thing else "nan")
        elif isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
            marks.append(zlib.crc32(thing.tobytes()))
        elif isinstance(thing, Iterator) and not isinstance(thing, IOBase):
            marks.append(object())  # its place cannot be read, and it is there to be advanced
        elif id(thing) in seen:
            marks.append(id(thing))
        else:
            seen[id(thing)], parts = thing, list(_parts(thing))
            is_tensor = type(thing).__module__.startswith("torch") and hasattr(thing, "_version")
            marks.append((id(thing), len(parts), thing._version if is_tensor else 0))
            waiting += parts
    return marks, seen


def _parts(thing: Any) -> Iterator[Any]:
    if isinstance(thing, dict):
        yield from (*thing.keys(), *thing.values())
    elif isinstance(thing, list | tuple | set | deque | bytearray):
        yield from thing
    elif isinstance(thing, MethodType):
        yield from (thing.__self__, thing.__func__)
    elif isinstance(thing, partial):
        yield from (thing.func, *thing.args, *thing.keywords.values())
    elif isinstance(thing, FunctionType) and _is_the_users(thing.__module__):
        yield from (cell.cell_contents for cell in thing.__closure__ or () if cell != CellType())
        yield from (thing.__defaults__, thing.__kwdefaults__, vars(thing))
        yield from (thing.__globals__.get(name) for name in _names(thing.__code__))
    elif isinstance(thing, type):
        for kind in (kind for kind in thing.__mro__ if _is_the_users(kind.__module__)):
            yield from (value for name, value in vars(kind).items() if name != "__slotnames__")
    if isinstance(thing, gym.Env | type | FunctionType):  # playing changes an env
        return
    if isinstance(thing, SimpleNamespace) or _is_the_users(type(thing).__module__):
        yield type(thing)
        state: Any = object.__getstate__(thing)  # its attributes, or those and its slots
        for attributes in filter(None, state if isinstance(state, tuple) else [state]):
            yield from attributes.values()


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


@cache
def _is_the_users(module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    path = getattr(sys.modules.get(module or ""), "__file__", None)
    is_library = top in sys.stdlib_module_names or (path and is_installed(Path(path).resolve()))
    return top == "__main__" or not is_library


def check_hooks_are_pure(world: World, number: int) -> None:
    """Makes one lake several times over, and looks at it. Only users' layers are doubted."""
    if not (names := [one.name for one in world.layers if _is_the_users(type(one).__module__)]):
        return

    def contents() -> list[Any]:
        lakes = world.compile([number] * min(_LAKES_TWICE, world.batch_size))
        tables, seen = lakes.tables, []
        if world.stack.observes and not world.stack.observes_hidden:
            rows, starts = np.nonzero(tables.starts)
            view = View(tables, rows, starts)
            view.last_action, view.last_reward = -np.ones_like(view.state), 0.0 * view.state
            seen = [world.stack.observe(view)]
        slips = [tables.slip.per_lake(letter) for letter in tables.letters]
        return [*tables.arrays().values(), *slips, *seen]

    if not data_equivalence(contents(), contents(), exact=True):
        raise ValueError(
            f"the hooks of {' or '.join(names)} are not pure: one lake came out in two ways, so it "
            "has no exact score. pfl.testing.check_layer says more"
        )
