"""Imports point one way, toward the core."""

import ast
import re

import pytest

from pfl import wrappers
from tests.support import ROOT

# A part may import from the levels before its own.
LEVELS = [
    {"core"},
    {"wrappers", "rendering"},
    {"preset"},
    {"vector", "_io", "testing"},
    {"oracle"},
    {"multi_agent"},
    {"shared_lake_v0", "sb3"},
    {"experiments", "llm"},
    {"cli"},
    {"__main__"},
]
LEVEL = {part: level for level, parts in enumerate(LEVELS) for part in parts}
SOURCES = [path for path in (ROOT / "pfl").rglob("*.py") if path != ROOT / "pfl" / "__init__.py"]


def imported_parts(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (f"{name}.".split(".")[1] for name in names if name.split(".")[0] == "pfl")


def test_imports_point_toward_the_core():
    for path in SOURCES:
        own = path.relative_to(ROOT / "pfl").parts[0].removesuffix(".py")
        for part in set(imported_parts(ast.parse(path.read_text()))) - {own}:
            # The top-level package gathers everything up to the vector env.
            assert LEVEL.get(part, LEVEL["vector"]) < LEVEL[own], f"{path} imports pfl.{part}"


@pytest.mark.parametrize("word", [*wrappers.__all__, "sleigh", "mirror", "fog"])
def test_the_cores_code_knows_no_feature_by_name(word):
    for path in (ROOT / "pfl" / "core").glob("*.py"):
        code = re.sub(r'(?s)""".*?"""|#[^\n]*', "", path.read_text())
        assert word.lower() not in code.lower(), path
