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
    """Two rates, and the least that ours should be as a multiple of the peer's."""

    label: str
    ours: Case
    peer: str
    theirs: Case
    target: float | None = None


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


def released(ours: Case) -> tuple[str, Case]:
    """The same measurement on the release that the Makefile names."""
    return "pfl at 612e005", ours._replace(folder="released")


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
SCORING = case("scoring", exact=True, **LEARNING)
WINDOW, EGOCENTRIC = seeing("Window"), seeing("Egocentric")

RATIOS = [
    Ratio("One env, one lake", case("single", package="pfl", **MIRRORS), *GYMNASIUM, 6),
    Ratio("One env, every feature on", *against_old("single", **EVERYTHING), 3),
    Ratio("One env, a new lake each episode", *against_old("single", fresh=True, **MIRRORS), 30),
    Ratio("The same with Q*", *against_old("single", fresh=True, emit_q_star=True, **MIRRORS), 40),
    Ratio("4,096 envs, one lake each", VECTOR, "EnvPool", peer("envpool", count=4096), 40),
    Ratio("4,096 envs, one lake each", VECTOR, "gymnax", peer("gymnax", count=4096), 3),
    Ratio(
        "4,096 envs, a new lake each episode",
        NEW_LAKES,
        *against_old("single", fresh=True, **MIRRORS)[1:],
        200,
    ),
    *(
        Ratio(
            f"{envs}, lakes from a list of 10,000 {kind}",
            case("drawing", count=count, listed=10_000, blueprints=kind == "blueprints"),
            "pfl, new lakes",
            case("drawing", count=count, listed=None),
            1,
        )
        for envs, count, kind in (
            ("One env", None, "numbers"),
            ("1,024 envs", 1024, "numbers"),
            ("1,024 envs", 1024, "blueprints"),
        )
    ),
    Ratio("View: window", WINDOW, "pfl at 612e005, egocentric", released(EGOCENTRIC)[1], 5),
    Ratio("View: window", WINDOW, *XLAND, 3),
    Ratio("View: window, new lakes", seeing("Window", regenerate_on_reset=True), *XLAND),
    Ratio("View: window, fog", seeing("Window", fog=True), "pfl without fog", WINDOW),
    Ratio("View: window, 64×64 lakes", seeing("Window", **LARGE), "pfl on 8×8 lakes", WINDOW),
    Ratio("View: window, one env", seeing("Window", count=None), "Minigrid", peer("minigrid")),
    Ratio("View: egocentric", EGOCENTRIC, *released(EGOCENTRIC), 2),
    Ratio("View: 64×64 pixels", seeing("Pixel", radius=None), *GYMNASIUM),
    *(
        Ratio(f"State: none, {label}", ours, *released(ours), 1)
        for label, ours in (
            ("one env, new lakes", case("single", package="pfl", fresh=True, **MIRRORS)),
            ("4,096 envs", VECTOR),
            ("4,096 envs, new lakes", NEW_LAKES),
        )
    ),
    Ratio(
        "State: a key, one env, new lakes",
        case("single", package="pfl", fresh=True, **KEY),
        "Minigrid `DoorKey-8x8`",
        peer("minigrid", task="MiniGrid-DoorKey-8x8"),
        30,
    ),
    Ratio(
        "State: a key, 4,096 envs, new lakes",
        case("vector", count=4096, regenerate_on_reset=True, **KEY),
        "pfl without the key",
        NEW_LAKES,
        0.25,
    ),
    Ratio(
        "State: 64 modes, 4,096 envs", case("vector", count=4096, **MODES_64), "pfl, 1 mode", VECTOR
    ),
    Ratio(
        "State: a slip rate per lake, 4,096 envs",
        case("vector", count=4096, slippery_success_rate=(0.3, 0.9), **MIRRORS),
        "pfl with one rate",
        VECTOR,
    ),
    Ratio("Generate one 64×64 lake", *against_old("generate", side=64, lakes=3), 1000),
    Ratio(
        "`rgb_array` frames, 512×512",
        case("frames", package="pfl", **MIRRORS),
        "Gymnasium",
        case("frames", package="gymnasium"),
        20,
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
    *(
        Ratio("`oracle.evaluate`, lakes scored for a PPO", SCORING, *other)
        for other in (
            ("`evaluate_policy`", case("scoring", exact=False, **LEARNING)),
            (*released(SCORING), 3),
        )
    ),
    Ratio(
        "`collect`, steps written as Parquet",
        case("collecting", format="parquet"),
        "pfl at 612e005, Minari",
        released(case("collecting"))[1],
        10,
    ),
    Ratio("Shared 8×8 lake, 16 agents", case("shared", agents=16, **MIRRORS), *GYMNASIUM, 2),
    *(
        Ratio(
            f"Shared 32×32 lake, {n} agents", case("shared", agents=n, **CROWD), *GYMNASIUM, least
        )
        for n, least in ((2, None), (16, 2), (256, None))
    ),
    *(
        Ratio(f"1,024 shared lakes, {n} agents", case("shared_vector", agents=n, **MIRRORS), *other)
        for n in (2, 16)
        for other in ((*GYMNASIUM, 15), ("POGEMA", peer("pogema", "pogema", agents=n)))
    ),
]

SCALES = [
    *(
        scale(f"{kind}, {side}×{side}", "{} s, {} MB", "large_lake", side=side, corridor=corridor)
        for corridor, kind in ((False, "Generated lake"), (True, "Winding corridor"))
        for side in (256, 512, 1024)
    ),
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
        "{} s (target: 10 s)",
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
