"""The settings of a training run."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pfl.core import checks
from pfl.llm._limits import MAX_TASKS
from pfl.llm.text._lake import checked_options

TINY = "tiny"

# A CPU pays for every token, and GRPO learns the rules from rewards anyway. Without the turns
# left and the history, all visits to a tile are one prompt, which is computed once.
_CONSTRAINED_TEXT = {
    "system_prompt": "Move P to G. Avoid O.",
    "reply_format": "word",
    "status": False,
}
_FREE_TEXT = {"examples": 2}
# Many tasks with few episodes each: Q* needs no repeats, and new boards teach more than old ones.
_COMPACT = {
    "steps": 200,
    "batch_size": 6,
    "group_size": 3,
    "learning_rate": 2e-3,
    "q_star_weight": 1.0,
    "optimizer": "muon",
}
_COMPACT_TINY = _COMPACT | {"steps": 500, "batch_size": 8, "learning_rate": 6e-3}


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """What to train, and how. A None takes a default that suits the model and the engine.

    Attributes:
        model: A Hugging Face chat model's name or folder, an earlier run's folder, or "tiny".
        tasks: A folder with train and test files, or one task file. By default, tasks are made.
        lake: `make_tasks`'s arguments for those. The size is 3 unless it is set.
        engine: "compact" is a per-turn loop that computes each distinct prompt once. "trl" is
            TRL's `GRPOTrainer`. "auto" is the first for constrained replies without `trl` options.
        constrained: Whether a reply is drawn from the four directions, or is free text.
        max_new_tokens: The length of a free reply.
        steps: GRPO updates.
        warm_start_steps: Updates on the expert's moves, before those.
        batch_size: Tasks per update and process.
        group_size: Episodes per task.
        discount: Per turn, on the returns that are compared. Below 1 it favours short paths.
        entropy_bonus: The weight of the replies' entropy in the objective.
        eval_size: Held-out tasks, at most.
        eval_every: Updates between held-out evaluations.
        dtype: "float32", "bfloat16", or "auto": bfloat16 where the device has it, except for tiny.
        report_to: Any of "tensorboard", "wandb" and "swanlab".
        text: `TextLake`'s options, over the defaults for training.
        trl: Further arguments of TRL's `GRPOConfig`.
        q_star_weight: The weight of the dense signal, which fits each move's logit to its exact
            Q*. With 0, rewards alone teach. For the compact engine, where it is 1 by default.
        optimizer: "adamw", or "muon", the compact engine's default.
    """

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tasks: str | os.PathLike[str] | None = None
    lake: Mapping[str, Any] = field(default_factory=dict)
    engine: str = "auto"
    constrained: bool = True
    max_new_tokens: int = 64
    steps: int | None = None
    warm_start_steps: int = 0
    batch_size: int | None = None
    group_size: int | None = None
    lora_rank: int = 16
    learning_rate: float | None = None
    discount: float = 0.8
    entropy_bonus: float | None = None
    seed: int = 0
    eval_size: int = 100
    eval_every: int = 50
    checkpoint_every: int = 10
    dtype: str = "auto"
    report_to: Sequence[str] = ()
    text: Mapping[str, Any] = field(default_factory=dict)
    trl: Mapping[str, Any] = field(default_factory=dict)
    q_star_weight: float | None = None
    optimizer: str | None = None

    def __post_init__(self) -> None:
        checks.choice("engine", self.engine, ("auto", "compact", "trl"))
        checks.choice("dtype", self.dtype, ("auto", "float32", "bfloat16"))
        checks.choice("optimizer", self.optimizer, (None, "adamw", "muon"))
        checks.flag("constrained", self.constrained)
        checks.discount("discount", self.discount)
        checks.integer("seed", self.seed, 0, 2**32 - 1)
        for name, limits in _LIMITS.items():
            if getattr(self, name) is not None:
                checks.integer(name, getattr(self, name), *limits)
        for name in ("learning_rate", "entropy_bonus", "q_star_weight"):
            if (value := getattr(self, name)) is not None and checks.number(name, value) < 0:
                checks.refuse(name, value, "0 or more")
        if isinstance(self.report_to, str):
            checks.refuse("report_to", self.report_to, "a list of names")
        for tracker in self.report_to:
            checks.choice("each of report_to", tracker, ("tensorboard", "wandb", "swanlab"))
        if self.tasks is not None and self.lake:
            raise ValueError(f"{min(self.lake)} has no effect on tasks from a file; drop one")
        if self.learning_rate == 0 or self.trl.get("learning_rate") == 0:
            raise ValueError("learning_rate=0 trains nothing")
        if self.steps == 0 and not self.warm_start_steps:
            raise ValueError("steps=0 trains nothing without a warm start")


_MOST_EPISODES = 2**16  # per update and process: each keeps its turns in memory
_LIMITS = {
    "max_new_tokens": (1, 2**15),
    "steps": (0, 2**20),
    "warm_start_steps": (0, 2**20),
    "batch_size": (1, 2**12),
    "group_size": (2, 2**12),
    "lora_rank": (1, 2**10),
    "eval_size": (1, MAX_TASKS),
    "eval_every": (1, 2**20),
    "checkpoint_every": (1, 2**20),
}

# What version 1 had no setting for, and so did not record.
IMPLIED_BY_VERSION_1 = {"q_star_weight": 0.0, "optimizer": "adamw"}


def resolved(config: TrainConfig, version: int) -> Any:
    """`config` with that version's defaults filled in, and so with no None among its numbers."""
    engine = config.engine
    if engine == "auto":
        engine = "compact" if config.constrained and not config.trl else "trl"
    tiny, compact = config.model == TINY, engine == "compact"
    if compact and (config.trl or not config.constrained):
        raise ValueError("free replies and trl options need engine='trl'")
    if not compact and (config.q_star_weight or config.optimizer == "muon"):
        name = "q_star_weight" if config.q_star_weight else "optimizer='muon'"
        raise ValueError(f"{name} needs engine='compact', and so constrained replies")
    defaults: dict[str, Any] = {
        "steps": 300 if tiny else 250,
        "batch_size": 8 if tiny else 4,
        "group_size": (16 if tiny else 64) if compact else 8,
        "learning_rate": 4e-3 if tiny else 3e-4 if config.constrained else 2e-5,
        "entropy_bonus": 0.06 if config.constrained else 0.0,
        **IMPLIED_BY_VERSION_1,
    }
    text = {**(_CONSTRAINED_TEXT if config.constrained else _FREE_TEXT), "history": None}
    if compact:
        text["history"] = 0
    if compact and version > 1:
        defaults |= _COMPACT_TINY if tiny else _COMPACT
        text["view"] = "tight"
    unset = {name: value for name, value in defaults.items() if getattr(config, name) is None}
    full: Any = replace(config, engine=engine, text=_text_options(config, text), **unset)
    check_episodes("batch_size times group_size", full.batch_size * full.group_size)
    if config.constrained and config.max_new_tokens != TrainConfig.max_new_tokens:
        warnings.warn("max_new_tokens has no effect unless constrained=False", stacklevel=3)
    return full


def check_episodes(name: str, episodes: int) -> None:
    if episodes > _MOST_EPISODES:
        checks.refuse(name, episodes, f"at most {_MOST_EPISODES:,} episodes")


def _text_options(config: TrainConfig, defaults: Mapping[str, Any]) -> dict[str, Any]:
    text = checked_options({**defaults, **config.text})
    if text.get("image") or text.get("max_turns") or callable(text.get("system_prompt")):
        raise ValueError("training takes no image or max_turns, and a system_prompt only as text")
    if config.constrained and (text["reply_format"] != "word" or text.get("moves_per_turn", 1) > 1):
        raise ValueError("a constrained reply is one word; other forms need constrained=False")
    return text
