"""The network that reads each observation."""

import numpy as np
import pytest

pytest.importorskip("stable_baselines3")
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor, NatureCNN
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from pfl import LakeEnv
from pfl.experiments import load_model, train
from pfl.oracle import evaluate
from pfl.sb3 import WindowExtractor, make_vec_env
from pfl.wrappers import PixelObservation
from tests.support import make

TINY = {"steps": 64, "n_envs": 2, "test_maps": 3, "progress": False}
WINDOW = {"observation": "window"}
pytestmark = pytest.mark.usefixtures("no_pictures")


@pytest.mark.parametrize(("frames", "added"), [(1, 0), (3, 0), (1, 5), (2, 5)])
@pytest.mark.parametrize("size", [1, 8])
def test_each_letter_becomes_its_vector_and_other_values_stay(frames, added, size):
    envs = make_vec_env(3, 0, observe_last_step=bool(added), step_reward=-0.5, **WINDOW)
    envs = VecFrameStack(envs, frames)
    envs.reset()
    seen = envs.step(np.arange(3))[0]
    extractor = WindowExtractor(envs.observation_space, size, frames)
    features = extractor(torch.as_tensor(seen).float()).tolist()
    for values, ours in zip(seen.reshape(3, frames, -1), features, strict=True):
        letters = [x for code in values[:, :25].flat for x in extractor.vectors[int(code)].tolist()]
        assert ours == [*letters, *values[:, 25:].flat]
        assert len(ours) == extractor.features_dim == frames * (25 * size + added)


def test_what_is_not_a_window_of_letters_is_refused():
    for observation in ("index", "egocentric", "grid", "pixels"):
        with pytest.raises(ValueError, match="needs observation='window'"):
            WindowExtractor(make(observation=observation).observation_space)
    with pytest.raises(ValueError, match="letter_size"):
        WindowExtractor(make(**WINDOW).observation_space, 0)
    stacked = VecFrameStack(make_vec_env(observe_last_step=True, **WINDOW), 2)
    for frames in (1, 3):
        with pytest.raises(ValueError, match="frames must be the n_stack"):
            WindowExtractor(stacked.observation_space, frames=frames)
    envs = VecNormalize(make_vec_env(4, 0, map_seed=0, regenerate_on_reset=True, **WINDOW))
    model = PPO("MlpPolicy", envs, policy_kwargs={"features_extractor_class": WindowExtractor})
    with pytest.raises(ValueError, match="norm_obs=False"):
        model.learn(1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "extractor"),
    [
        ({"lake": WINDOW, "algorithm": "dqn"}, WindowExtractor),
        ({"lake": WINDOW | {"observe_last_step": True, "max_episode_steps": 5}}, WindowExtractor),
        ({"lake": WINDOW | {"max_episode_steps": 5}, "shared": {"n_agents": 2}}, WindowExtractor),
        (
            {"lake": WINDOW | {"max_episode_steps": 3}, "algorithm": "recurrent-ppo"},
            WindowExtractor,
        ),
        ({"lake": WINDOW, "policy": ActorCriticPolicy}, FlattenExtractor),
        ({"lake": {"observation": "pixels"}, "algorithm": "a2c"}, NatureCNN),
        ({"lake": PixelObservation(LakeEnv(), 36), "algorithm": "dqn"}, NatureCNN),
        ({"lake": PixelObservation(LakeEnv(), 35)}, FlattenExtractor),
    ],
)
def test_training_picks_the_network_that_suits_the_observation(tmp_path, arguments, extractor):
    train(tmp_path, **TINY | arguments)
    model = load_model(tmp_path)
    assert type(getattr(model, "q_net", model.policy).features_extractor) is extractor


@pytest.mark.slow
def test_ppo_learns_from_the_window(tmp_path):
    lake = WINDOW | {"view_radius": 3}
    score = train(tmp_path, lake, steps=40_000, test_maps=100, progress=False)
    assert score["success"] > score["random_success"] + 0.2
    exact = evaluate(load_model(tmp_path), make(map_seed=0, split="test", **lake), 100)
    assert exact.success.mean() == pytest.approx(score["success"])


@pytest.mark.slow
def test_cnn_policy_learns_from_pixels_as_it_is():
    """The two lakes are mirror images, so a policy that does not look wins on one at most."""
    lakes = [{"board": ["GSH", "TTT"]}, {"board": ["HSG", "TTT"]}]
    settings = {"width": 3, "height": 2, "maps": lakes, "observation": "pixels"}
    envs = make_vec_env(8, 0, **settings)
    model = PPO("CnnPolicy", envs, n_steps=16, n_epochs=4, seed=0).learn(1024)
    for lake in lakes:
        seen, _ = make(fixed_map=lake, observation="pixels").reset()
        assert model.predict(seen, deterministic=True)[0] == lake["board"][0].index("G")
