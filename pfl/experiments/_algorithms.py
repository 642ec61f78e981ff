"""SB3's algorithms, with settings that suit small lakes."""

from typing import Any

from pfl._io.extras import require

ALGORITHMS: dict[str, dict[str, Any]] = {
    "ppo": {
        "n_steps": 128,
        "batch_size": 256,
        "n_epochs": 4,
        "learning_rate": 1e-3,
        "gamma": 0.95,
        "gae_lambda": 0.9,
        "ent_coef": 0.01,
    },
    "a2c": {
        "n_steps": 8,
        "learning_rate": 1.5e-3,
        "gamma": 0.95,
        "gae_lambda": 0.9,
        "ent_coef": 0.02,
    },
    "dqn": {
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
}


def algorithm_class(name: str) -> Any:
    require("sb3", "stable_baselines3", "matplotlib")
    import stable_baselines3

    return getattr(stable_baselines3, name.upper())
