"""The real gymnax and rejax, which pin other versions: `make test-jax-peers`."""

import re
import runpy
import sys

import jax
import pytest

pytest.importorskip("rejax")

from gymnax.environments import spaces
from gymnax.wrappers import FlattenObservationWrapper, LogWrapper

import pfl
from tests.support import ROOT, make

pytestmark = pytest.mark.slow


def test_gymnaxs_wrappers_take_the_six_value_step():
    single, key = make(fixed_map=["SG"], observation="window"), jax.random.key(0)
    env, params = pfl.jax.export(single, split_done=True, spaces=spaces)
    env = LogWrapper(FlattenObservationWrapper(env))
    seen, *_, info = env.step(key, env.reset(key, params)[1], pfl.RIGHT, params)
    assert seen.shape == env.observation_space(params).shape == (25,)
    assert info["returned_episode_returns"] == 1


def test_the_example_learns(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["jax_ppo.py", "100000", "100"])
    runpy.run_path(str(ROOT / "examples" / "jax_ppo.py"), run_name="__main__")
    learnt, random = map(float, re.findall(r"success ([\d.]+)%.*exact", capsys.readouterr().out))
    assert learnt > 2 * random
