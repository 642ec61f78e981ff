"""Runs every measurement and prints the tables of docs/performance.md.

Arguments, if any, keep only the rows that contain one of them.
"""

import json
import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
PEERS = ROOT / ".bench"  # made by `make bench`: the peers pin other versions of our dependencies
LAPS = 3
OLD = "procedural_frozenlake"
MIRRORS = {"mirror_prob": 0.3}
EVERYTHING = {
    **MIRRORS,
    "sleigh_pair_count": 1,
    "goal_reward_low": 0.5,
    "permute_obs": True,
    "permute_actions": True,
    "emit_map": True,
    "emit_q_star": True,
}
LEARNING = {**MIRRORS, "regenerate_on_reset": True, "observation": "egocentric"}
CROWD = {**MIRRORS, "width": 32, "height": 32, "start_pos_prob": 0.4, "hole_prob": 0.05}

Case = tuple[str, str]


def case(name: str, **arguments: Any) -> Case:
    return name, json.dumps(arguments)


def against_old(name: str, **arguments: Any) -> tuple[Case, str, Case]:
    ours, theirs = (case(name, package=package, **arguments) for package in ("pfl", OLD))
    return ours, "procedural-frozenlake", theirs


GYMNASIUM = "Gymnasium", case("single", package="gymnasium")
VECTOR = case("vector", count=4096, **MIRRORS)
RATIOS: list[tuple[str, Case, str, Case, int | None]] = [
    ("One env, one lake", case("single", package="pfl", **MIRRORS), *GYMNASIUM, 6),
    ("One env, every feature on", *against_old("single", **EVERYTHING), 3),
    ("One env, a new lake each episode", *against_old("single", fresh=True, **MIRRORS), 30),
    ("The same with Q*", *against_old("single", fresh=True, emit_q_star=True, **MIRRORS), 40),
    ("4,096 envs, one lake each", VECTOR, "EnvPool", case("envpool", count=4096), 40),
    ("4,096 envs, one lake each", VECTOR, "gymnax", case("gymnax", count=4096), 3),
    (
        "4,096 envs, a new lake each episode",
        case("vector", count=4096, regenerate_on_reset=True, **MIRRORS),
        *against_old("single", fresh=True, **MIRRORS)[1:],
        200,
    ),
    ("Generate one 64×64 lake", *against_old("generate", side=64, lakes=3), 1000),
    (
        "`rgb_array` frames, 512×512",
        case("frames", package="pfl", **MIRRORS),
        "Gymnasium",
        case("frames", package="gymnasium"),
        20,
    ),
    *(
        (
            label,
            case("sb3", native=True, **kw),
            "`DummyVecEnv`",
            case("sb3", native=False, **kw),
            None,
        )
        for label, kw in (
            ("SB3, 16 envs", MIRRORS),
            ("SB3, 16 envs, egocentric, new lakes", LEARNING),
        )
    ),
    (
        "`oracle.evaluate`, lakes scored for a PPO",
        case("scoring", exact=True, **LEARNING),
        "`evaluate_policy`",
        case("scoring", exact=False, **LEARNING),
        None,
    ),
    ("Shared 8×8 lake, 16 agents", case("shared", agents=16, **MIRRORS), *GYMNASIUM, 2),
    *(
        (f"Shared 32×32 lake, {n} agents", case("shared", agents=n, **CROWD), *GYMNASIUM, target)
        for n, target in ((2, None), (16, 2), (256, None))
    ),
]


def measure(name: str, arguments: str) -> Any:
    python = PEERS / "bin" / "python" if name in ("envpool", "gymnax") else sys.executable
    environment = {
        **os.environ,
        "PYTHONPATH": str(PEERS / "procedural"),
        "SDL_VIDEODRIVER": "dummy",
    }
    command = [str(python), "-m", "benchmarks.cases", name, arguments]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{name} {arguments} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def wanted(label: str) -> bool:
    return not sys.argv[1:] or any(word in label for word in sys.argv[1:])


def rounded(value: float) -> str:
    value = float(f"{value:.3g}")
    return f"{value:,.0f}" if value >= 100 else f"{value:g}"


def best_rates(cases: list[Case]) -> dict[Case, float]:
    """Goes through all cases several times, since a shared machine has slow spells."""
    best = dict.fromkeys(cases, 0.0)
    for lap in range(LAPS):
        for each in best:
            if lap == 0 or best[each] > 1:  # one that takes many seconds is steady enough
                best[each] = max(best[each], measure(*each))
    return best


def print_ratios() -> None:
    print("| Work | pfl, per second | Peer | Peer, per second | Ratio | Target |")
    print("|---|--:|---|--:|--:|--:|")
    rows = [row for row in RATIOS if wanted(row[0])]
    best = best_rates([side for _, ours, _, theirs, _ in rows for side in (ours, theirs)])
    for label, ours, peer, theirs, target in rows:
        mine, other = best[ours], best[theirs]
        figures = rounded(mine), peer, rounded(other), f"{rounded(mine / other)}×"
        cells = label, *figures, f"{target:,}×" if target else ""
        print(f"| {' | '.join(cells)} |", flush=True)


def print_scale() -> None:
    def row(label: str, template: str, name: str, **arguments: Any) -> None:
        if wanted(label):
            figures = measure(*case(name, **arguments))
            figures = figures if isinstance(figures, list) else [figures]
            print(f"| {label} | {template.format(*map(rounded, figures))} |", flush=True)

    print("\n| Scale | Measured |\n|---|---|")
    for corridor, kind in ((False, "Generated lake"), (True, "Winding corridor")):
        for side in (256, 512, 1024):
            row(f"{kind}, {side}×{side}", "{} s, {} MB", "large_lake", side=side, corridor=corridor)
    row("Q*, fully slippery 256×256", "{} s, {} MB peak", "q_star", side=256)
    row("65,536 envs", "{} MB peak", "many_envs", count=65536, **MIRRORS)
    row("65,536 envs, egocentric, new lakes", "{} MB peak", "many_envs", count=65536, **LEARNING)
    row(
        "100,000 regenerations, then 1,000,000",
        "{} MB, then {} MB peak",
        "regenerations",
        count=10**6,
    )
    for radius, fog in ((20, False), (16, True)):
        label = f"`oracle.evaluate`, 1,000 lakes, egocentric radius {radius}" + ", fog" * fog
        row(label, "{} MB peak", "scoring_memory", radius=radius, fog=fog)
    for side in (100, 316):
        row(f"`oracle.evaluate`, egocentric, {side}×{side}", "{} s", "scoring_time", side=side)
    if wanted(label := "Import and first reset"):
        ids = "pfl:Procedural-FrozenLake-v1", "FrozenLake-v1"
        ours, theirs = (measure(*case("startup", env_id=env_id)) for env_id in ids)
        print(f"| {label} | {rounded(ours)} s, {ours / theirs:.2f}× Gymnasium's FrozenLake |")


if __name__ == "__main__":
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "gymnasium"))
    machine = f"{os.cpu_count()} cores, {platform.machine()}"
    print(f"{machine}, Python {platform.python_version()}, {versions}\n")
    print_ratios()
    print_scale()
