"""Imports point one way, toward the core, and no part reads another's private names."""

import ast
import graphlib
import re
from collections import defaultdict

import pytest

from pfl import authoring, wrappers
from tests.support import ROOT

# A part may import from the levels before its own.
LEVELS = [
    {"core"},
    {"rendering"},
    {"authoring"},
    {"wrappers"},
    {"preset"},
    {"vector", "game", "_io", "testing"},
    {"oracle"},
    {"multi_agent"},
    {"shared_lake_v0", "sb3", "jax"},
    {"experiments", "llm"},
    {"cli"},
    {"__main__"},
]
LEVEL = {part: level for level, parts in enumerate(LEVELS) for part in parts}
SOURCES = [path for path in (ROOT / "pfl").rglob("*.py") if path != ROOT / "pfl" / "__init__.py"]
TREES = {path: ast.parse(path.read_text()) for path in SOURCES}


def part_of(path):
    return path.relative_to(ROOT / "pfl").parts[0].removesuffix(".py")


def imports(tree):
    """Dotted names, from `pfl` on."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name for name in names if name.split(".")[0] == "pfl")


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def is_own(node):
    return ast.unparse(node) in ("self", "cls", "super()")


def private_members(tree):
    """The private attributes and methods that a module's classes define."""
    for kind in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        for node in ast.walk(kind):
            stored = isinstance(getattr(node, "ctx", None), ast.Store)
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                yield node.name
            elif stored and isinstance(node, ast.Name):
                yield node.id
            elif stored and isinstance(node, ast.Attribute) and is_own(node.value):
                yield node.attr


def trespasses(trees):
    """Each use of a private name that another part defines, as (path, name)."""
    owners = defaultdict(set)
    for path, tree in trees.items():
        for name in filter(is_private, private_members(tree)):
            owners[name].add(part_of(path))
    for path, tree in trees.items():
        own = part_of(path)
        for name in imports(tree):
            _, part, *rest = f"{name}.".split(".")
            if part != own and any(map(is_private, rest)):
                yield path, name
        for node in ast.walk(tree):
            name, base = None, None
            if isinstance(node, ast.Attribute):
                name, base = node.attr, node.value
            elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("attr"):
                base, name = (*node.args, None, None)[:2]
                name = getattr(name, "value", None)
            if not isinstance(name, str):
                continue
            # On another object, a name that two parts define could be either's.
            others = owners[name] - {own}
            if others and not (is_own(base) and own in owners[name]):
                yield path, name


def test_imports_point_toward_the_core():
    for path, tree in TREES.items():
        own = part_of(path)
        for part in {f"{name}.".split(".")[1] for name in imports(tree)} - {own}:
            # The top-level package gathers everything up to the vector env.
            assert LEVEL.get(part, LEVEL["vector"]) < LEVEL[own], f"{path} imports pfl.{part}"


@pytest.mark.slow
def test_no_part_uses_anothers_private_names():
    assert sorted({(str(path.relative_to(ROOT)), name) for path, name in trespasses(TREES)}) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "env.unwrapped._play",
        "core._ready = True",
        "getattr(core, '_play')",
        "from pfl.vector._env import VectorLakeEnv",
        "from pfl.core.play.scalar import _UNIFORMS_AHEAD",
        "class Mine(LakeEnv):\n def peek(self): return self._play",
    ],
)
def test_a_trespass_is_noticed(code):
    path = ROOT / "pfl" / "cli" / "intruder.py"
    assert path in dict(trespasses({**TREES, path: ast.parse(code)}))


def test_built_in_layers_import_only_what_users_may():
    for path in (path for path in SOURCES if part_of(path) == "wrappers"):
        for name in imports(TREES[path]):
            module, _, member = name.rpartition(".")
            if not module.startswith("pfl.wrappers"):
                assert (module, member in authoring.__all__) == ("pfl.authoring", True), path


def module_graph(trees):
    """What each module imports, for typing too. A package's front page is left out."""
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): t for path, t in trees.items()
    }
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports(tree)}
        for module, tree in modules.items()
    }
    graph["pfl.core.stack.layer"].remove("pfl.core.env")  # for the annotation in `Layer.attached`
    return graph


def test_there_is_no_import_cycle():
    order = list(graphlib.TopologicalSorter(module_graph(TREES)).static_order())
    assert order.index("pfl.core.world") < order.index("pfl.core.env")


def test_a_cycle_for_typing_alone_is_noticed():
    code = "if TYPE_CHECKING:\n from pfl.core.world import World"
    trees = {**TREES, ROOT / "pfl" / "core" / "checks.py": ast.parse(code)}
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(module_graph(trees)).prepare()


def test_the_cores_folders_import_in_one_direction():
    order = ["limits", "checks", "model", "solve", "stack", "generate", "world", "play"]
    rank = defaultdict(lambda: len(order), {name: place for place, name in enumerate(order)})
    for module, imported in module_graph(TREES).items():
        if module.startswith("pfl.core."):
            for name in imported:
                assert rank[name.split(".")[2]] <= rank[module.split(".")[2]], (module, name)


@pytest.mark.parametrize("word", [*wrappers.__all__, "sleigh", "mirror", "fog"])
def test_the_cores_code_knows_no_feature_by_name(word):
    for path in (ROOT / "pfl" / "core").rglob("*.py"):
        code = re.sub(r'(?s)""".*?"""|#[^\n]*', "", path.read_text())
        if path.name == "blueprint.py":  # a stored format, which always has this entry
            code = code.replace('"sleighs"', "")
        assert word.lower() not in code.lower(), path
