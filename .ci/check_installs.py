"""Installs the committed tree as a stranger would, outside the checkout, and uses it.

Usage: python .ci/check_installs.py [git] [wheel] [EXTRA ...] [lowest-base] [lowest] [tests]

With no arguments it does all but `tests`. `lowest` runs the tests on the lowest versions that
pyproject.toml allows with every extra, and `lowest-base` with none: an extra may ask for a newer
NumPy. `tests` runs them on the newest: start the script with another Python to try that one. It is
too slow for CI, so run it before a release and after changing a dependency.
"""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
TORCH = os.environ.get("TORCH", "torch==2.13.0")
TASKS = "llm tasks --out tasks --train-size 20 --test-size 5"
SMALL_STUDY = "--set mirror_prob=0.3 --seeds 1 --steps 256 --test-maps 5"
COMMANDS = {
    "sb3": ["train --steps 2048 --test-maps 10"],
    "data": ["collect lake-v0 --steps 100 --out datasets"],
    "ray": [f"ablate --backend ray {SMALL_STUDY}"],
    "llm": [TASKS, "llm eval --tasks tasks/test.jsonl --agent expert --out eval"],
    "llm-train": ["llm train --model tiny --steps 2 --out tiny"],
    "parquet": [f"{TASKS} --parquet"],
    "studies": ["ablate --learner clone/examples/q_learning.py:q_learning " + SMALL_STUDY],
    "jax": [],
}
NEED_EXTRAS = ("experiments", "jax", "llm", "test_docs.py")
NEEDS_TORCH = {"sb3", "ray", "llm-train", "lowest", "tests"}


def lowest_pins(extras: list[str]) -> list[str]:
    """Each package at the highest of the lower bounds that are declared for it."""
    groups = PROJECT["optional-dependencies"]
    declared = [*PROJECT["dependencies"], *(item for extra in extras for item in groups[extra])]
    bounds = [found.groups() for item in declared if (found := re.match(r"(.+)>=([\d.]+)", item))]
    bounds.sort(key=lambda bound: [int(part) for part in bound[1].split(".")])
    return [f"{package}=={version}" for package, version in dict(bounds).items()]


def check(name: str, folder: Path) -> None:
    def run(program: str, *arguments: object, cwd: Path = folder) -> None:
        subprocess.run(
            [folder / "venv" / "bin" / program, *map(str, arguments)], cwd=cwd, check=True
        )

    clone = folder / "clone"
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    subprocess.run(["git", "clone", "-q", ROOT, clone], check=True)
    if name in NEEDS_TORCH:
        run("pip", "install", "-q", TORCH)
    if name in ("lowest-base", "lowest", "tests"):
        extras = ["dev"] if name == "lowest-base" else list(PROJECT["optional-dependencies"])
        pins = [] if name == "tests" else lowest_pins(extras)
        run("pip", "install", "-q", f"{clone}[{','.join(extras)}]", *pins)
        needing_extras = [f"--ignore=tests/{part}" for part in NEED_EXTRAS if name == "lowest-base"]
        run("pytest", "-q", "-n", "auto", "tests", *needing_extras, cwd=clone)
        return
    if name == "git":
        run("pip", "install", "-q", f"git+{ROOT.as_uri()}")
    else:
        run("pip", "wheel", "-q", "--no-deps", clone)
        run(
            "pip",
            "install",
            "-q",
            f"{next(folder.glob('*.whl'))}{f'[{name}]' * (name in COMMANDS)}",
        )
    for command in COMMANDS.get(name, ["demo", "demo --agents 3"]):
        run("pfl", *command.split())
    if name == "jax":
        run("python", "-c", "import pfl.jax; pfl.jax.export(pfl.LakeEnv(map_seed=0), 10)")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["git", "wheel", *COMMANDS, "lowest-base", "lowest"]:
        with tempfile.TemporaryDirectory() as folder:
            check(name, Path(folder))
        print(f"=== {name}: works", flush=True)
