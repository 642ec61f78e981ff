"""A user's Python source: which files are theirs, what those import, and what they write to."""

import ast
import linecache
import sys
import sysconfig
from collections.abc import Iterator
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path
from types import CodeType

_INSTALLED = {"site-packages", "dist-packages"}
_NOT_THE_USERS = (Path(__file__).parents[1].resolve(), Path(sysconfig.get_path("stdlib")).resolve())
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_MUTATORS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "clear"}


def is_installed(file: Path) -> bool:
    """Whether it belongs to Python, to pfl or to an installed package."""
    return bool(_INSTALLED & set(file.parts)) or any(map(file.is_relative_to, _NOT_THE_USERS))


def file_named(filename: str | None) -> Path | None:
    """None for a notebook's cell, which a debugger may have saved under its name."""
    if filename and "ipykernel_" not in filename and Path(filename).is_file():
        return Path(filename).resolve()
    return None


def tree_of(filename: str) -> ast.Module | None:
    """The parsed file or notebook cell, if its source can be had."""
    file = file_named(filename)
    try:
        text = decode_source(file.read_bytes()) if file else "".join(linecache.getlines(filename))
        return _parsed(text) if file or text else None
    except (SyntaxError, ValueError):
        return None


def text_of(code: CodeType, tree: ast.Module) -> str:
    """One function's source, without comments. Lambdas on one line differ in where they end."""
    texts = [
        ast.unparse(node)
        for node in ast.walk(tree)
        if isinstance(node, _FUNCTIONS)
        and [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
    ]
    end = max(end or 0 for *_, end in code.co_positions())
    return "\n".join(texts) + str(end) * (len(texts) > 1)


def imported_files(tree: ast.AST, importer: Path | None) -> Iterator[Path]:
    """The files that its imports would run, those inside functions too. Nothing is imported."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names, level = [alias.name for alias in node.names], 0
        elif isinstance(node, ast.ImportFrom):
            names, level = [f"{node.module or ''}.{alias.name}" for alias in node.names], node.level
        else:
            continue
        for name in names:
            parts = name.strip(".").split(".")
            if level and importer:
                yield from _files_along(importer.parents[level - 1], parts)
            else:
                found = (_files_along(root, parts) for root in _roots(parts[0], importer))
                yield from next(filter(None, found), ())


@lru_cache(maxsize=64)
def written_names(tree: ast.AST) -> frozenset[str]:
    """The names that its functions rebind or change in place, such as a counter or a cache."""
    bodies = (node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS))
    return frozenset(name for body in bodies for node in ast.walk(body) for name in _written(node))


def _written(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Global | ast.Nonlocal):
        return node.names
    if not isinstance(node, ast.Attribute | ast.Subscript):
        return []
    if isinstance(node.ctx, ast.Load) and getattr(node, "attr", None) not in _MUTATORS:
        return []
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return [node.id] if isinstance(node, ast.Name) else []


@lru_cache(maxsize=64)
def _parsed(text: str) -> ast.Module:
    return ast.parse(text)


def _roots(package: str, importer: Path | None) -> list[Path]:
    """The folders in which a top-level module is looked for."""
    if file := file_named(getattr(sys.modules.get(package), "__file__", None)):
        return [file.parents[file.stem == "__init__"]]
    return [*map(Path, sys.path), *([importer.parent] if importer else [])]


def _files_along(folder: Path, parts: list[str]) -> list[Path]:
    places = [folder.joinpath(*parts[: depth + 1]) for depth in range(len(parts))]
    files = (file for place in places for file in (place / "__init__.py", Path(f"{place}.py")))
    return [file.resolve() for file in files if file.is_file()]
