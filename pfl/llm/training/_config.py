"""The settings of a training run."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pfl.core import checks
from pfl.llm._limits import MAX_SEED, MAX_TASKS
from pfl.llm.text._lake import checked_options

TINY = "tiny"
METHODS = ("q_star", "value_fitting", "grpo")

# A CPU pays for every token, and training teaches the rules anyway. Without the turns left and
# the history, all visits to a tile are one prompt, which is computed once.
_CONSTRAINED_TEXT = {
    "system_prompt": "Move P to G. Avoid O.",
    "reply_format": "word",
    "status": False,
}
_FREE_TEXT = {"examples": 2}
# Q* needs no repeats. Rewards do: only a prompt at which several moves were tried teaches. For
# any model but tiny, episodes cost next to nothing beside their distinct prompts.
_BY_METHOD: dict[str, dict[str, Any]] = {
    "q_star": {"batch_size": 6, "group_size": 3, "q_star_weight": 1.0},
    "value_fitting": {"batch_size": 5, "group_size": 48},
    "grpo": {"batch_size": 5, "group_size": 48, "entropy_bonus": 0.15},
}


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """What to train, and how. A None takes a default that suits the model and the method.

    Attributes:
        model: A Hugging Face chat model's name or folder, an earlier run's folder, or "tiny".
        tasks: A folder with train and test files, or one task file. By default, tasks are made.
        lake: `make_tasks`'s arguments for those. The size is 4 unless it is set.
        engine: "compact" is a per-turn loop that computes each distinct prompt once. "trl" is
            TRL's `GRPOTrainer`. "auto" is the first for constrained replies without `trl` options.
        constrained: Whether a reply is drawn from the four directions, or is free text.
        max_new_tokens: The length of a free reply.
        steps: Updates from the model's own play.
        warm_start_steps: Updates on the expert's moves, before those.
        batch_size: Tasks per update and process.
        group_size: Episodes per task.
        discount: Per turn, on the returns that are compared. Below 1 it favours short paths.
        entropy_bonus: The weight of the replies' entropy in the objective.
        eval_size: Held-out tasks, at most. 300 by default.
        eval_every: Updates between held-out evaluations. 100 by default.
        dtype: "float32", "bfloat16", or "auto": bfloat16 where the device has it, except for tiny.
        report_to: Any of "tensorboard", "wandb" and "swanlab".
        text: `TextLake`'s options, over the defaults for training.
        trl: Further arguments of TRL's `GRPOConfig`.
        q_star_weight: The weight of the dense signal, which fits each move's logit to its exact
            Q*. With 0, rewards alone teach. For the compact engine, where it is 1 by default.
        optimizer: "adamw", or "muon", the compact engine's default.
        method: "q_star" is GRPO with the dense signal. From rewards alone, "value_fitting" fits
            the logits to values backed up through the moves played, and "grpo" is plain GRPO.
            By default the first, or the second if `q_star_weight` is 0. TRL runs only the third.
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
    eval_size: int | None = None
    eval_every: int | None = None
    checkpoint_every: int = 10
    dtype: str = "auto"
    report_to: Sequence[str] = ()
    text: Mapping[str, Any] = field(default_factory=dict)
    trl: Mapping[str, Any] = field(default_factory=dict)
    q_star_weight: float | None = None
    optimizer: str | None = None
    method: str | None = None

    def __post_init__(self) -> None:
        checks.choice("engine", self.engine, ("auto", "compact", "trl"))
        checks.choice("dtype", self.dtype, ("auto", "float32", "bfloat16"))
        checks.choice("optimizer", self.optimizer, (None, "adamw", "muon"))
        checks.choice("method", self.method, (None, *METHODS))
        checks.flag("constrained", self.constrained)
        checks.discount("discount", self.discount)
        checks.integer("seed", self.seed, 0, MAX_SEED)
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


def defaults_for(config: TrainConfig, kept: Mapping[str, Any]) -> dict[str, Any]:
    """A value for each setting that `config` leaves open. Those that a folder has `kept` win."""
    engine = config.engine
    if engine == "auto":
        engine = kept.get("engine", "compact" if config.constrained and not config.trl else "trl")
    tiny, compact = config.model == TINY, engine == "compact"
    best_method = "value_fitting" if config.q_star_weight == 0 else "q_star"
    method = config.method or (best_method if compact else "grpo")
    text = dict(_CONSTRAINED_TEXT if config.constrained else _FREE_TEXT)
    defaults: dict[str, Any] = {
        "method": method,
        "q_star_weight": 0.0,
        "entropy_bonus": 0.06 if config.constrained else 0.0,
        "eval_size": 300,
        "eval_every": 100,
    }
    if compact:
        defaults |= _BY_METHOD[method] | {
            "steps": 500 if tiny else 200,
            "learning_rate": 6e-3 if tiny else 2e-3,
            "optimizer": "muon",
            "text": text | {"history": 0, "view": "tight"},
        }
        if tiny:
            defaults |= {"batch_size": 8, "group_size": 3 if method == "q_star" else 16}
    else:
        defaults |= {
            "steps": 300 if tiny else 250,
            "batch_size": 8 if tiny else 4,
            "group_size": 8,
            "learning_rate": 4e-3 if tiny else 3e-4 if config.constrained else 2e-5,
            "optimizer": "adamw",
            "text": text | {"history": None},
        }
    return {"engine": engine} | {
        name: kept.get(name, value)
        for name, value in defaults.items()
        if name == "text" or getattr(config, name) is None
    }


def resolved(config: TrainConfig, defaults: Mapping[str, Any]) -> Any:
    """`config` with its `defaults_for` filled in, and so with no None among its settings."""
    filled = {**defaults, "text": _text_options(config, defaults["text"])}
    full: Any = replace(config, **filled)
    if full.engine == "compact" and (full.trl or not full.constrained):
        raise ValueError("free replies and trl options need engine='trl'")
    compact_only = {
        "q_star_weight": full.q_star_weight,
        f"method={full.method!r}": full.method != "grpo",
        "optimizer='muon'": full.optimizer == "muon",
    }
    for name, is_asked in compact_only.items():
        if is_asked and full.engine != "compact":
            raise ValueError(f"{name} needs engine='compact', and so constrained replies")
    if bool(full.q_star_weight) != (full.method == "q_star"):
        raise ValueError(
            f"method={full.method!r} does not go with q_star_weight={full.q_star_weight}: "
            "'q_star' needs a weight above 0, and the others learn from rewards alone"
        )
    check_episodes("batch_size times group_size", full.batch_size * full.group_size)
    if config.constrained and config.max_new_tokens != TrainConfig.max_new_tokens:
        warnings.warn("max_new_tokens has no effect unless constrained=False", stacklevel=3)
    return full


def short_seed(seed: int) -> int:
    """Folds a seed into the 32 bits that transformers takes, and that torch reads on a CPU."""
    return (seed + (seed >> 32) * 0x9E3779B1) % 2**32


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
