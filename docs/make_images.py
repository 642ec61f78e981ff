"""Redraws the pictures that need no training: python docs/make_images.py"""

import subprocess
import sys
from pathlib import Path

import numpy as np

import pfl
from pfl._io.pictures import contact_sheet, write_image
from pfl.rendering import to_rgb
from pfl.shared_lake_v0 import parallel_env
from pfl.wrappers import (
    Coins,
    FogOfWar,
    GoalRewards,
    KeyAndDoor,
    Maze,
    MirrorIce,
    PixelObservation,
    Rooms,
    Sleighs,
    ThinIce,
)

IMAGES = Path(__file__).parent / "images"


def picture(add_layers):
    shore = {"hole_prob": 0.05} if add_layers in (Maze, Rooms) else {"max_border": 1}
    env = add_layers(pfl.LakeEnv(map_seed=6, goal_pos_prob=0.1, **shore))
    env.reset(seed=0)
    for action in np.random.default_rng(3).integers(4, size=12):
        if env.step(action)[2]:
            env.reset()
    env.reset()
    return to_rgb(env.unwrapped.scene(), 32)


gallery = {
    "LakeEnv": lambda env: env,
    "MirrorIce(prob=0.3)": lambda env: MirrorIce(env, 0.3),
    "Sleighs(pairs=2)": lambda env: Sleighs(env, 2),
    "GoalRewards(low=0.1)": lambda env: GoalRewards(env, 0.1),
    "FogOfWar(radius=1)": lambda env: FogOfWar(env, 1),
    "KeyAndDoor": KeyAndDoor,
    "Coins(count=3)": lambda env: Coins(env, 3),
    "ThinIce(count=3)": lambda env: ThinIce(env, 3),
    "Mirrors, sleighs and rewards": lambda env: GoalRewards(Sleighs(MirrorIce(env, 0.3), 2), 0.1),
    "Key, coins and thin ice": lambda env: ThinIce(Coins(KeyAndDoor(env), 3), 3),
    "Maze": Maze,
    "Rooms": Rooms,
}
frames = [picture(add_layers) for add_layers in gallery.values()]
write_image(IMAGES / "gallery.png", contact_sheet(frames, list(gallery)))


def pixels(add_layers, agents=1, fog=False):
    lake = add_layers(pfl.LakeEnv(map_seed=6, max_border=1, start_pos_prob=0.1))
    env = parallel_env(agents, stack=PixelObservation(lake, fog=fog))
    return env.reset(seed=0)[0]["agent_0"].repeat(4, axis=0).repeat(4, axis=1)


views = {
    "Mirrors and sleighs": pixels(lambda env: Sleighs(MirrorIce(env, 0.3), 1)),
    "Key, coins and thin ice": pixels(gallery["Key, coins and thin ice"]),
    "Observed fog": pixels(lambda env: FogOfWar(env, 1), fog=True),
    "Three agents": pixels(lambda env: env, agents=3),
}
write_image(IMAGES / "pixels.png", contact_sheet(list(views.values()), list(views)))

for name, command in {
    "demo.gif": "demo --episodes 2 --set map_seed=7",
    "shared.gif": "demo --agents 3 --episodes 2 --set map_seed=21 --set fog_of_war=false",
    "values.png": "show --values --set map_seed=4 --set mirror_prob=0.4 --set q_star_gamma=0.95",
}.items():
    arguments = [*command.split(), "--force", "--out", IMAGES / name]
    subprocess.run([sys.executable, "-m", "pfl", *arguments], check=True)
