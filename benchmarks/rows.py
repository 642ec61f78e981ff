"""The rows of the tables in docs/performance.md. A row names functions of `cases` or `peers`."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple


class Case(NamedTuple):
    module: str
    name: str
    arguments: str  # as JSON
    folder: str | None = None  # in .bench, whose packages come before any installed ones


class Ratio(NamedTuple):
    label: str
    ours: Case
    peer: str
    theirs: Case


class Scale(NamedTuple):
    """The figures that `cases` return fill the template, after going through `derive`."""

    label: str
    template: str
    cases: tuple[Case, ...]
    derive: Callable[..., tuple[float, ...]] = lambda *figures: figures


def case(name: str, **arguments: Any) -> Case:
    return Case("cases", name, json.dumps(arguments))


def peer(name: str, folder: str | None = None, **arguments: Any) -> Case:
    return Case("peers", name, json.dumps(arguments), folder)


def against_old(name: str, **arguments: Any) -> tuple[Case, str, Case]:
    theirs = case(name, package="procedural_frozenlake", **arguments)._replace(folder="procedural")
    return case(name, package="pfl", **arguments), "procedural-frozenlake", theirs


def scale(label: str, template: str, name: str, **arguments: Any) -> Scale:
    return Scale(label, template, (case(name, **arguments),))


def seeing(kind: str, **arguments: Any) -> Case:
    return case("seeing", layer=f"{kind}Observation", **MIRRORS, **arguments)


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
KEY = {**MIRRORS, "key_and_door": True}
MODES_64 = {**KEY, "coin_count": 3, "thin_ice_count": 2}
MODES_4096 = {**KEY, "coin_count": 6, "thin_ice_count": 5}
LARGE = {"width": 64, "height": 64}

GYMNASIUM = "Gymnasium", case("single", package="gymnasium")
XLAND = "XLand-MiniGrid", peer("xland", count=1024)
VECTOR = case("vector", count=4096, **MIRRORS)
NEW_LAKES = case("vector", count=4096, regenerate_on_reset=True, **MIRRORS)
WINDOW = seeing("Window")

RATIOS = [
    Ratio("One env, one lake", case("single", package="pfl", **MIRRORS), *GYMNASIUM),
    Ratio("One env, every feature on", *against_old("single", **EVERYTHING)),
    Ratio("One env, a new lake each episode", *against_old("single", fresh=True, **MIRRORS)),
    Ratio("The same with Q*", *against_old("single", fresh=True, emit_q_star=True, **MIRRORS)),
    Ratio("4,096 envs, one lake each", VECTOR, "EnvPool", peer("envpool", count=4096)),
    Ratio("4,096 envs, one lake each", VECTOR, "gymnax", peer("gymnax", count=4096)),
    Ratio(
        "4,096 envs, a new lake each episode",
        NEW_LAKES,
        *against_old("single", fresh=True, **MIRRORS)[1:],
    ),
    *(
        Ratio(
            f"{envs}, lakes from a list of 10,000 {kind}",
            case("drawing", count=count, listed=10_000, blueprints=kind == "blueprints"),
            "pfl, new lakes",
            case("drawing", count=count, listed=None),
        )
        for envs, count, kind in (
            ("One env", None, "numbers"),
            ("1,024 envs", 1024, "numbers"),
            ("1,024 envs", 1024, "blueprints"),
        )
    ),
    Ratio("View: window", WINDOW, *XLAND),
    Ratio("View: window, new lakes", seeing("Window", regenerate_on_reset=True), *XLAND),
    Ratio("View: window, fog", seeing("Window", fog=True), "pfl without fog", WINDOW),
    Ratio("View: window, 64×64 lakes", seeing("Window", **LARGE), "pfl on 8×8 lakes", WINDOW),
    Ratio("View: egocentric", seeing("Egocentric"), *XLAND),
    Ratio("View: 64×64 pixels", seeing("Pixel", radius=None), *GYMNASIUM),
    *(
        Ratio(
            f"View: {kind}, one env, new lakes",
            case("single", package="pfl", **LEARNING | {"observation": kind, "view_radius": 3}),
            "Minigrid",
            peer("minigrid"),
        )
        for kind in ("window", "egocentric")
    ),
    Ratio(
        "State: a key, one env, new lakes",
        case("single", package="pfl", fresh=True, **KEY),
        "Minigrid `DoorKey-8x8`",
        peer("minigrid", task="MiniGrid-DoorKey-8x8"),
    ),
    Ratio(
        "State: a key, 4,096 envs, new lakes",
        case("vector", count=4096, regenerate_on_reset=True, **KEY),
        "pfl without the key",
        NEW_LAKES,
    ),
    Ratio(
        "State: 64 modes, 4,096 envs", case("vector", count=4096, **MODES_64), "pfl, 1 mode", VECTOR
    ),
    Ratio(
        "State: 64 modes, 8,192 envs, new lakes",
        case("vector", count=8192, regenerate_on_reset=True, **MODES_64),
        "pfl, 1 mode, 4,096 envs",
        NEW_LAKES,
    ),
    Ratio(
        "State: a slip rate per lake, 4,096 envs",
        case("vector", count=4096, slippery_success_rate=(0.3, 0.9), **MIRRORS),
        "pfl with one rate",
        VECTOR,
    ),
    Ratio("Generate one 64×64 lake", *against_old("generate", side=64, lakes=3)),
    Ratio(
        'Generate lakes in batches, `split="test"`',
        case("new_lakes", count=2048, split="test", **MIRRORS),
        "pfl without a split",
        case("new_lakes", count=2048, **MIRRORS),
    ),
    Ratio(
        "`rgb_array` frames, 512×512",
        case("frames", package="pfl", **MIRRORS),
        "Gymnasium",
        case("frames", package="gymnasium"),
    ),
    *(
        Ratio(
            label, case("sb3", native=True, **kw), "`DummyVecEnv`", case("sb3", native=False, **kw)
        )
        for label, kw in (
            ("SB3, 16 envs", MIRRORS),
            ("SB3, 16 envs, egocentric, new lakes", LEARNING),
        )
    ),
    Ratio(
        "`oracle.evaluate`, lakes scored for a PPO",
        case("scoring", exact=True, **LEARNING),
        "`evaluate_policy`",
        case("scoring", exact=False, **LEARNING),
    ),
    Ratio(
        "`collect`, steps written as Parquet",
        case("collecting", format="parquet"),
        "pfl, as Minari",
        case("collecting"),
    ),
    Ratio("Shared 8×8 lake, 16 agents", case("shared", agents=16, **MIRRORS), *GYMNASIUM),
    Ratio(
        "Shared 8×8 lake, 2 agents, windows",
        case("shared", agents=2, observation="window", **MIRRORS),
        "POGEMA",
        peer("pogema", "pogema", agents=2),
    ),
    *(
        Ratio(f"Shared 32×32 lake, {n} agents", case("shared", agents=n, **CROWD), *GYMNASIUM)
        for n in (2, 16, 256)
    ),
    *(
        Ratio(
            f"1,024 shared lakes, {n} agents, windows",
            case("shared_vector", agents=n, **MIRRORS),
            "POGEMA",
            peer("pogema", "pogema", agents=n),
        )
        for n in (2, 16)
    ),
]

SCALES = [
    *(
        scale(f"{kind}, {side}×{side}", "{} s, {} MB", "large_lake", side=side, corridor=corridor)
        for corridor, kind in ((False, "Generated lake"), (True, "Winding corridor"))
        for side in (256, 512, 1024)
    ),
    scale("Maze, 256×256", "{} s, {} MB", "large_lake", side=256, terrain="maze"),
    scale("Q*, fully slippery 256×256", "{} s, {} MB peak", "q_star", side=256),
    *(
        scale(f"State: Q*, {label}", "{} ms a lake, {} ms at most, {} MB peak", "solving", **kw)
        for label, kw in (
            ("64 modes", {"lakes": 200, **MODES_64}),
            ("4,096 modes", {"lakes": 5, **MODES_4096}),
        )
    ),
    scale(
        "State: 4,096 modes, 20 new lakes, then 200",
        "{} MB, then {} MB peak",
        "regenerations",
        count=200,
        **{name: value for name, value in MODES_4096.items() if name not in MIRRORS},
    ),
    scale("State: 64 modes, 8,192 envs", "{} MB peak", "many_envs", count=8192, **MODES_64),
    scale("65,536 envs", "{} MB peak", "many_envs", count=65536, **MIRRORS),
    scale("65,536 envs, egocentric, new lakes", "{} MB peak", "many_envs", count=65536, **LEARNING),
    scale(
        "100,000 regenerations, then 1,000,000",
        "{} MB, then {} MB peak",
        "regenerations",
        count=10**6,
    ),
    *(
        scale(
            f"`oracle.evaluate`, 1,000 lakes, egocentric radius {radius}" + ", fog" * fog,
            "{} MB peak",
            "scoring_memory",
            radius=radius,
            fog=fog,
        )
        for radius, fog in ((20, False), (16, True))
    ),
    *(
        scale(f"`oracle.evaluate`, egocentric, {side}×{side}", "{} s", "scoring_time", side=side)
        for side in (100, 316)
    ),
    scale(
        "`team_optimum`, 100 lakes, 2 agents, 2 consumed goals",
        "{} s",
        "games",
        lakes=100,
        **MIRRORS,
    ),
    Scale(
        "Import and first reset",
        "{} s, {}× Gymnasium's FrozenLake",
        tuple(case("startup", env_id=i) for i in ("pfl:Procedural-FrozenLake-v1", "FrozenLake-v1")),
        lambda ours, theirs: (ours, ours / theirs),
    ),
]
