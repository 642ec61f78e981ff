"""Digests of a user's code, so that a result is never reported for code that did not produce it.

They are taken from the live objects, not from files. So they cover notebooks, and the helpers and
constants that the code refers to, and they ignore comments, layout and the rest of a script.
"""

import dis
import hashlib
import importlib
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

_LIBRARIES = {"pfl", "gymnasium", "numpy", "torch", "stable_baselines3", "sb3_contrib"}
_INSTALLED = {"site-packages", "dist-packages"}
_MUTATORS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "clear"}
_SCALARS = (type(None), bool, int, float, str)


def described(value: Any) -> Any:
    """A setting as JSON-ready values, in which a class or a function stands as its name."""
    if isinstance(value, Mapping):
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    if not callable(value):
        return value
    arguments: Mapping[Any, Any] = {}
    if isinstance(value, partial):
        value, arguments = value.func, {**dict(enumerate(value.args)), **value.keywords}
    elif isinstance(value, FunctionType):
        state = _written_names(value.__code__)
        arguments = {name: v for name, v in _closure(value).items() if name not in state}
    elif not hasattr(value, "__name__"):
        value, arguments = type(value), getattr(value, "__dict__", {})
    shown = [f"{k}={v!r}" for k, v in arguments.items() if isinstance(v, _SCALARS)]
    name = getattr(value, "__name__", type(value).__name__)
    return f"{name}({', '.join(shown)})" if shown else name


def callables_in(value: Any) -> dict[str, Any]:
    """The classes and functions anywhere in a setting, by their descriptions."""
    if not isinstance(value, Mapping | list | tuple):
        return {described(value): value} if callable(value) else {}
    found: dict[str, Any] = {}
    for item in value.values() if isinstance(value, Mapping) else value:
        for name, code in callables_in(item).items():
            while found.get(name, code) is not code:  # two lambdas have one name
                name += "'"
            found[name] = code
    return found


class Fingerprint:
    """Walks from one object through all of the user's code and data that it reaches.

    Attributes:
        parts: A digest per function, class attribute and constant, by name. A library's
            class or function has none.
        modules: The user's modules on the way, other than installed ones.
    """

    def __init__(self, root: Any) -> None:
        self.parts: dict[str, str] = {}
        self.modules: set[ModuleType] = set()
        self._seen: dict[int, Any] = {}  # holding them, so that no id is used again
        self._state: set[str] = set()  # names that the code writes to, which are not settings
        inner = root.func if isinstance(root, partial) else root
        self._home = _package(getattr(inner, "__module__", None))
        text = self._text(root)
        if not isinstance(root, type | FunctionType):
            self._add("its values", text)
        self.parts = {name: part for name, part in self.parts.items() if name not in self._state}

    def _add(self, name: str, text: str) -> None:
        text = self.parts.get(name, "") + text  # two things may share a name
        self.parts[name] = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]

    def _text(self, value: Any) -> str:
        """Describes a value. A user's function or class gets parts of its own, and is named."""
        if isinstance(value, (*_SCALARS, bytes)):
            return repr(value)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, np.ndarray) and value.dtype != object:
            return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
        if isinstance(value, type | FunctionType):
            if id(value) not in self._seen and self._is_users(value.__module__):
                self._seen[id(value)] = value
                self._class(value) if isinstance(value, type) else self._function(value)
            elif id(value) not in self._seen and hasattr(value, "__wrapped__"):
                self._text(value.__wrapped__)
            return value.__qualname__
        if id(value) in self._seen:
            return "..."  # it holds itself
        self._seen[id(value)] = value
        text = self._contents(value)
        del self._seen[id(value)]
        return text

    def _contents(self, value: Any) -> str:
        if isinstance(value, Mapping):
            return str([(self._text(key), self._text(item)) for key, item in value.items()])
        if isinstance(value, set | frozenset):
            return str(sorted(map(self._text, value)))
        if isinstance(value, list | tuple):
            return str([self._text(item) for item in value])
        if isinstance(value, partial):
            return self._text([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return self._text([value.__func__, value.__self__])
        if isinstance(value, property | cached_property):
            return self._text(value.fget if isinstance(value, property) else value.func)
        if hasattr(value, "__wrapped__"):  # staticmethod, classmethod, functools.cache
            return self._text(value.__wrapped__)
        if (torch := sys.modules.get("torch")) is not None:
            if isinstance(value, torch.Tensor):
                return self._text(value.detach().cpu().double().numpy())
            if isinstance(network := getattr(value, "policy", value), torch.nn.Module):
                return self._text([type(network), network.state_dict()])
        if self._is_users(type(value).__module__) and not isinstance(value, gym.Env):
            return self._text([type(value), getattr(value, "__dict__", None)])
        return re.sub(r"0x[0-9a-fA-F]+", "", repr(value))

    def _class(self, kind: type) -> None:
        self._add(kind.__qualname__, self._text(kind.__bases__))
        for name, member in vars(kind).items():
            bookkeeping = name.startswith(("__", "_abc_")) and not inspect.isfunction(member)
            if not bookkeeping and not name.startswith("__annotate"):
                self._add(f"{kind.__qualname__}.{name}", self._text(member))

    def _function(self, function: FunctionType) -> None:
        code = function.__code__
        steps = [(step.opname, self._operand(step)) for step in _instructions(code)]
        defaults = self._text([function.__defaults__, function.__kwdefaults__])
        self._add(function.__qualname__, f"{steps}{defaults}")
        self._state |= _written_names(code)

        used = [step for step in _instructions(code) if isinstance(step.argval, str)]
        names = {step.argval for step in used if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        attributes = {step.argval for step in used if step.opcode in dis.hasname}
        reached = {name: function.__globals__.get(name) for name in sorted(names)}
        for step in used:
            if step.opname == "IMPORT_NAME" and step.argval and self._is_users(step.argval):
                reached[step.argval] = importlib.import_module(step.argval)
        for name, value in {**reached, **_closure(function)}.items():
            self._named(name, value, attributes)

    def _named(self, name: str, value: Any, attributes: set[str]) -> None:
        if isinstance(value, ModuleType):
            if self._is_users(value.__name__):
                for attribute in sorted(attributes & vars(value).keys()):
                    self._named(attribute, vars(value)[attribute], attributes - {attribute})
        elif value is not None and not name.startswith(("__", "@")):
            self._add(name, self._text(value))

    def _operand(self, step: dis.Instruction) -> str:
        is_jump = step.opcode in dis.hasjrel
        return str(step.arg) if is_jump else self._text(step.argval)

    def _is_users(self, module_name: str | None) -> bool:
        package = _package(module_name)
        if package in _LIBRARIES or package in sys.stdlib_module_names:
            return False
        module = sys.modules.get(module_name or "")
        if package in sys.modules or not package:
            file = getattr(module or sys.modules.get(package), "__file__", None)
        else:
            file = getattr(find_spec(package), "origin", None)
        if file and _INSTALLED & set(Path(file).parts):
            return package == self._home
        if module is not None and package != "__main__":
            self.modules.add(module)
        return True


def _package(module_name: str | None) -> str:
    return (module_name or "").partition(".")[0]


def _closure(function: FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if "empty" not in repr(cell)[-7:]}


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of nested functions too, and none that only marks a line."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)
        elif step.opname not in ("NOP", "EXTENDED_ARG"):
            yield step


def _written_names(code: CodeType) -> set[str]:
    """The outer names that `code` assigns or changes in place, such as a counter or a cache."""
    steps = list(_instructions(code))
    # `cache[key] = ...` and `log.append` begin where the name that they change does.
    changes = {
        (step.positions.lineno, step.positions.col_offset)
        for step in steps
        if step.positions
        and (
            step.opname in ("STORE_SUBSCR", "STORE_ATTR")
            or (step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _MUTATORS)
        )
    }
    return {
        step.argval
        for step in steps
        if step.opname in ("STORE_GLOBAL", "STORE_DEREF")
        or (
            step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
            and step.positions
            and (step.positions.lineno, step.positions.col_offset) in changes
        )
    }
