"""Digests of a user's code, so that a result is never reported for code that did not produce it.

Code in files is known by those files, and by the user's other files that they import. Code in a
notebook is known by its source text. The values that it names count too, as they may come from a
command line or from another cell.
"""

import ast
import dis
import hashlib
import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from pfl._io import sources

Parts = Mapping[str, str | None]  # digests by file, function or value; None without a source
_LIBRARIES = {"pfl", "gymnasium", "numpy", "torch", "stable_baselines3", "sb3_contrib"}


def closure_settings(function: FunctionType) -> dict[str, Any]:
    """What a closure was given, less its counters and logs."""
    tree = sources.tree_of(function.__code__.co_filename)
    written = sources.written_names(tree) if tree else frozenset()
    return {name: value for name, value in _closure(function).items() if name not in written}


class Fingerprint:
    """Walks from a function, class or object through all of the user's code that it reaches.

    Args:
        with_state: Whether the attributes of the user's objects count, or only their classes.

    Attributes:
        parts: For `check_provenance`, and ready for JSON. A library's class or function has none.
        modules: The user's modules on the way, other than installed ones.
    """

    def __init__(self, root: Any, with_state: bool = True) -> None:
        self.modules: set[ModuleType] = set()
        self._with_state = with_state
        self._texts: dict[str, set[str | None]] = defaultdict(set)  # two things may share a name
        self._files: set[Path] = set()
        self._seen: dict[int, Any] = {}  # holding them, so that no id is used again
        self._home = _package(root.func if isinstance(root, partial) else root)
        text = self._text(root)
        if with_state and not isinstance(root, type | FunctionType):
            self._texts["its values"].add(text)
        self.parts = {name: _digest(texts) for name, texts in sorted(self._texts.items())}

    def _text(self, value: Any) -> str:
        """Describes a value. A user's module, class or function gets parts of its own."""
        if isinstance(value, None | bool | int | float | str | bytes):
            return repr(value)
        if isinstance(value, np.ndarray) and value.dtype != object:
            return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
        is_code = isinstance(value, ModuleType | type | FunctionType)
        if id(value) in self._seen:
            return value.__name__ if is_code else "..."
        self._seen[id(value)] = value
        if is_code:
            self._code(value)
            return value.__name__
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
        if self._is_users(type(value)) and not isinstance(value, gym.Env):
            kind, state = self._text(type(value)), self._text(getattr(value, "__dict__", None))
            return kind + state * self._with_state
        return re.sub(r"0x[0-9a-fA-F]+", "", repr(value))

    def _code(self, value: ModuleType | type | FunctionType) -> None:
        if isinstance(value, FunctionType):
            self._text(getattr(value, "__wrapped__", None))  # under a library's decorator
        if not self._is_users(value):
            return
        module, file = _module(value), _file(value)
        if file:
            self._source_file(file)
        origin = getattr(module, "__file__", None)  # which may have been deleted since
        is_own = origin and not sources.is_installed(Path(origin).resolve())
        if module and is_own and module.__name__ != "__main__":
            self.modules.add(module)
        if isinstance(value, FunctionType):
            self._function(value, is_in_file=file is not None)
        elif isinstance(value, type):
            self._class(value, is_in_file=file is not None)

    def _source_file(self, file: Path) -> None:
        if file not in self._files:
            self._files.add(file)
            tree = sources.tree_of(str(file))
            self._texts[file.name].add(ast.unparse(tree) if tree else None)  # without comments
            self._imports(tree, file)

    def _imports(self, tree: ast.AST | None, importer: Path | None) -> None:
        for file in sources.imported_files(tree, importer) if tree else ():
            at_home = importer and sources.is_installed(importer) and self._home in file.parts
            if at_home or not sources.is_installed(file):
                self._source_file(file)

    def _class(self, kind: type, is_in_file: bool) -> None:
        members = {
            name: member
            for name, member in vars(kind).items()
            if not name.startswith(("__", "_abc_")) or _is_written_by_hand(member)
        }
        text = self._text([kind.__bases__, members])
        if not is_in_file:
            self._texts[kind.__qualname__].add(text)

    def _function(self, function: FunctionType, is_in_file: bool) -> None:
        tree, name = sources.tree_of(function.__code__.co_filename), function.__qualname__
        if not is_in_file or "<" in name:  # a file may hold many lambdas, all of one name
            self._texts[name].add(sources.text_of(function.__code__, tree) if tree else None)
        if not is_in_file:
            self._imports(tree, None)
        written = sources.written_names(tree) if tree else frozenset()
        used = set(_global_names(function.__code__))
        named = {key: value for key, value in function.__globals__.items() if key in used}
        for key, value in {**named, **_closure(function), **_defaults(function)}.items():
            text = self._text(value)
            if key in written:  # the source holds its first value, and a run changes it
                text = "" if is_in_file else _assignments(tree, key) or text
            is_code = isinstance(value, ModuleType | type | FunctionType)
            if text and not key.startswith(("__", "@")) and not (is_code and key == text):
                self._texts[key].add(text if tree else None)

    def _is_users(self, code: Any) -> bool:
        package, file = _package(code), _file(code)
        if file and not sources.is_installed(file):
            return True
        if package in _LIBRARIES or package in sys.stdlib_module_names:
            return False
        file = file or _file(_module(code))
        return not (file and sources.is_installed(file)) or package == self._home != "__main__"


def _digest(texts: set[str | None]) -> str | None:
    joined = "\n".join(sorted(map(str, texts))).encode(errors="replace")
    return None if None in texts else hashlib.sha256(joined).hexdigest()[:16]


def _module(code: Any) -> ModuleType | None:
    return code if isinstance(code, ModuleType) else sys.modules.get(code.__module__)


def _package(code: Any) -> str:
    name = code.__name__ if isinstance(code, ModuleType) else getattr(code, "__module__", None)
    return (name or "").partition(".")[0]


def _file(code: Any) -> Path | None:
    if isinstance(code, FunctionType):
        return sources.file_named(code.__code__.co_filename)
    return sources.file_named(getattr(code and _module(code), "__file__", None))


def _is_written_by_hand(member: Any) -> bool:
    """Of a class's special members: a method, unless `dataclass` or the like made it."""
    return inspect.isfunction(member) and member.__code__.co_qualname == member.__qualname__


def _closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            values[name] = cell.cell_contents
    return values


def _defaults(function: FunctionType) -> dict[str, Any]:
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def _global_names(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _global_names(step.argval)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield step.argval


def _assignments(cell: ast.Module | None, name: str) -> str:
    """The cell's own statements that give `name` its value."""
    statements = cell.body if cell else []
    texts = (ast.unparse(s) for s in statements if isinstance(s, ast.Assign | ast.AnnAssign))
    return "\n".join(text for text in texts if re.match(rf"{name}\b", text))
