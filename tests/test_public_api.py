"""Programs written against a release keep working. Run this module to print the current API."""

import importlib
import inspect
import re

import pytest
import typer

import pfl
from pfl.cli import app
from tests.support import FIXTURES

MODULES = "wrappers rendering vector oracle testing shared_lake_v0 sb3 experiments llm llm.training"
MODULES += " authoring jax"

# Users receive these, and never construct them.
HANDED_OUT = {
    f"pfl.{name}" for name in ("Lake", "Lakes", "Moves", "Noise", "Scene", "Tables", "View")
}
HANDED_OUT |= {"pfl.vector.VectorLakeEnv", "pfl.oracle.Evaluation", "pfl.World"}
HANDED_OUT |= {"pfl.oracle.BayesOptimal", "pfl.jax.Env", "pfl.jax.Params", "pfl.jax.State"}
# Their other members are there for pfl's own packages.
PROMISED = {
    "World": "settings layers map_seed shape tiles modes states lake",
    "LakeList": "",
    "Params": "max_steps_in_episode map_index replace",
    "State": "lake s time",
}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in parameters
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_")
    ]
    return re.sub(r"<module '(\S+)' from .*?>", r"\1", str(inspect.Signature(bare)))


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("pfl")]
    if issubclass(kind, pfl.Layer) and kind is not pfl.Layer:
        return ["planes"] if hasattr(kind, "planes") else []  # the rest are Layer's own hooks
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    names &= set(PROMISED[kind.__name__].split()) if kind.__name__ in PROMISED else names
    public = {name: getattr(kind, name, None) for name in sorted(names) if name[0] != "_"}
    return [
        name + (signature(m) if inspect.isfunction(m) or inspect.ismethod(m) else "")
        for name, m in public.items()
    ]


def commands(command, path):
    options = sorted(name for option in command.params for name in option.opts)
    yield from (f"{path} {name}" for name in options)
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from commands(subcommand, f"{path} {name}")


def public_api():
    for module_name in ("pfl", *(f"pfl.{name}" for name in MODULES.split())):
        module = importlib.import_module(module_name)
        for name in module.__all__:
            value, path = getattr(module, name), f"{module_name}.{name}"
            ours = callable(value) and value.__module__.startswith("pfl")
            ours = ours and (module is pfl or name not in pfl.__all__ or name == "vectorize")
            constructed = ours and path not in HANDED_OUT and not name.endswith("Error")
            yield path + (signature(value) if constructed else "")
            if value is pfl.authoring.checks:
                own = (f for f in vars(value).values() if inspect.isfunction(f))
                yield from (
                    f"{path}.{f.__name__}{signature(f)}" for f in own if f.__name__[0] != "_"
                )
            if ours and inspect.isclass(value):
                yield from (f"{path}.{member}" for member in members(value))
    yield from commands(typer.main.get_command(app), "$ pfl")


@pytest.mark.slow
def test_the_public_api_is_as_recorded():
    pytest.importorskip("stable_baselines3")
    pytest.importorskip("jax")
    assert list(public_api()) == (FIXTURES / "public_api.txt").read_text().splitlines()


if __name__ == "__main__":
    print(*public_api(), sep="\n")
