"""SB3's algorithms, with settings that suit small lakes."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from pfl._io.extras import require

_UPDATES = 256  # fewer envs play side by side where the budget would give fewer rollouts than this
_FEWEST_ENVS, _MINIBATCHES = 16, 8


@dataclass(frozen=True)
class Algorithm:
    """Where an SB3 algorithm lives, and our defaults for it."""

    path: str  # "module:Class"
    hyperparameters: Mapping[str, Any] = field(default_factory=dict)
    steps: int = 400_000
    most_envs: int = _FEWEST_ENVS
    extra: str = "sb3"  # ours, that installs it

    def load(self) -> Any:
        module, name = self.path.split(":")
        require(self.extra, "stable_baselines3", "matplotlib", module)
        return getattr(importlib.import_module(module), name)

    def envs_for(self, steps: int) -> int:
        count = self.most_envs
        while count > _FEWEST_ENVS and count * self.hyperparameters["n_steps"] * _UPDATES > steps:
            count //= 2
        return count


ALGORITHMS = {
    "ppo": Algorithm(
        "stable_baselines3:PPO",
        {
            "n_steps": 32,
            "batch_size": None,  # a share of the rollout
            "n_epochs": 2,
            "learning_rate": "lin_3e-3",
            "gamma": 0.99,
            "gae_lambda": 0.9,
            "ent_coef": 0.006,
            "policy_kwargs": {
                "net_arch": {"pi": [128, 128], "vf": [64, 64]},
                "activation_fn": "ReLU",
            },
        },
        steps=4_000_000,
        most_envs=256,
    ),
    "recurrent-ppo": Algorithm(
        "sb3_contrib:RecurrentPPO",
        {
            "n_steps": 16,
            "batch_size": 512,
            "n_epochs": 2,
            "learning_rate": "lin_8e-3",
            "gamma": 0.95,
            "gae_lambda": 0.8,
            "ent_coef": 0.01,
            "policy_kwargs": {
                "lstm_hidden_size": 64,
                "shared_lstm": True,  # a second one, for the critic, takes 40% more time
                "enable_critic_lstm": False,
                "net_arch": [64],
                "activation_fn": "ReLU",
            },
        },
        steps=1_000_000,
        most_envs=128,
    ),
    "a2c": Algorithm(
        "stable_baselines3:A2C",
        {"n_steps": 8, "learning_rate": 1.5e-3, "gamma": 0.95, "gae_lambda": 0.9, "ent_coef": 0.02},
    ),
    "dqn": Algorithm(
        "stable_baselines3:DQN",
        {
            "learning_rate": 1e-3,
            "gamma": 0.9,
            "buffer_size": 100_000,
            "learning_starts": 2000,
            "batch_size": 128,
            "train_freq": 2,
            "target_update_interval": 2000,
            "exploration_fraction": 0.3,
            "exploration_final_eps": 0.05,
        },
    ),
}

Defaults = Mapping[str, Mapping[str, Any]]  # by algorithm, values for its fields


def defaults_for(manifest: Mapping[str, Any]) -> Defaults:
    """Those that a folder began with, so that its command keeps its meaning, or else today's."""
    if manifest:
        return manifest["defaults"]
    fields = ("hyperparameters", "steps", "most_envs")
    return {name: {f: getattr(usual, f) for f in fields} for name, usual in ALGORITHMS.items()}


def batch_size_for(rollout: int) -> int:
    return max(2, rollout // _MINIBATCHES)


def policy_for(algorithm: str, space: gym.Space[Any], is_picture: bool) -> str:
    reader = "MultiInput" if isinstance(space, gym.spaces.Dict) else "Cnn" if is_picture else "Mlp"
    return f"{reader}{'Lstm' if algorithm == 'recurrent-ppo' else ''}Policy"
