"""The arguments of TRL's trainer: ours, and those of the user's that can take effect."""

from collections.abc import Mapping
from dataclasses import fields
from fnmatch import fnmatch
from math import ceil, lcm
from typing import Any

import torch
from trl.trainer.grpo_config import GRPOConfig

from pfl.core import checks
from pfl.llm.training._config import check_episodes, short_seed
from pfl.llm.training._loop import BETAS, DECAY_SHARE, WARM_UP_STEPS
from pfl.llm.training._run import Run

FOLDER = "trl"
MASK_CUT_REPLIES, SHUFFLE = "mask_truncated_completions", "shuffle_dataset"
_DEFAULTS = {field.name: field.default for field in fields(GRPOConfig)}
# Reasons, and the patterns of the options that they rule out.
_UNUSABLE = {
    "replies are drawn in this process, from the whole distribution; temperature does apply": (
        "*vllm* top_p top_k min_p repetition_penalty generation_kwargs cache_implementation "
        "*transformers_* ds3_gather_for_generation use_cache"
    ),
    "the lake writes the prompts, without tools, images or thinking": (
        "chat_template_kwargs max_tool_calling_iterations log_multimodal"
    ),
    "the model is loaded before TRL starts": "model_init_kwargs trust_remote_code",
    "held-out play follows eval_every and eval_size": (
        "*eval* *predict* *best_model* greater_is_better include_for_metrics"
    ),
    "GRPO does not read it": (
        "label_* length_column_name train_sampling_strategy do_train pad_to_multiple_of data_seed"
    ),
    "a resumed run would differ from an unbroken one": "save_only_model ignore_data_skip",
    "set steps": "max_steps num_train_epochs",
    "set max_new_tokens": "max_completion_length",
    "a run resumes from its own folder": "output_dir resume_from_checkpoint",
}
_UNUSABLE_IF_CONSTRAINED = {
    "it is for free replies": f"{MASK_CUT_REPLIES} router_aux_loss_coef cast_lm_head_to_fp32"
}
# Options that TRL reads only when another has this value.
_CONDITIONAL = {
    "sapo_*": ("loss_type", "sapo"),
    "vespo_*": ("loss_type", "vespo"),
    "entropy_coef_* entropy_target": ("use_adaptive_entropy", True),
    "ref_model_*": ("sync_ref_model", True),
}


def usable_options(config: Any) -> dict[str, Any]:
    """Refuses an option that would do nothing."""
    unusable = _UNUSABLE | (_UNUSABLE_IF_CONSTRAINED if config.constrained else {})
    for patterns, (switch, needed) in _CONDITIONAL.items():
        if config.trl.get(switch) != needed:
            unusable[f"it needs {switch}={needed!r}"] = patterns
    usable = {}
    for name, value in config.trl.items():
        if name not in _DEFAULTS:
            raise ValueError(checks.unknown_name("trl option", name, _DEFAULTS))
        why = next((why for why, names in unusable.items() if _matches(name, names)), None)
        divides_loss = name == "max_completion_length" and config.trl.get("loss_type") == "dr_grpo"
        if why is None or divides_loss:
            usable[name] = value
        elif name == "max_completion_length" or value != _DEFAULTS[name]:
            raise ValueError(f"the trl option {name} cannot take effect: {why}")
    return usable


def _matches(name: str, patterns: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns.split())


class _OneGpuConfig(GRPOConfig):
    @property
    def n_gpu(self) -> int:
        """A process drives one. Seeing more, the trainer would try DataParallel, and fail."""
        return min(super().n_gpu, 1)


def arguments(run: Run) -> GRPOConfig:
    config, model = run.config, run.policy.model
    together = next(size for size in range(8, 0, -1) if config.group_size % size == 0)
    ours: Mapping[str, Any] = {
        "output_dir": str(run.out / FOLDER),
        "run_name": run.out.name,
        "max_steps": config.steps,
        "num_generations": config.group_size,
        "per_device_train_batch_size": together,
        "gradient_accumulation_steps": config.batch_size * config.group_size // together,
        "learning_rate": config.learning_rate,
        "lr_scheduler_type": "warmup_stable_decay",
        "lr_scheduler_kwargs": {
            "num_decay_steps": int(DECAY_SHARE * config.steps),
            "decay_type": "linear",
        },
        "warmup_steps": min(WARM_UP_STEPS, config.steps // 2),
        "adam_beta2": BETAS[1],
        "scale_rewards": "none",
        "entropy_coef": config.entropy_bonus,
        "disable_dropout": True,
        "activation_checkpointing": run.accelerator.device.type != "cpu",
        "use_cpu": run.accelerator.device.type == "cpu",
        "bf16": model.dtype == torch.bfloat16,
        "seed": short_seed(config.seed),
        "save_steps": config.checkpoint_every,
        "save_total_limit": 2,
        "logging_steps": 1,
        "report_to": list(config.report_to),
        "disable_tqdm": True,
        # The adapters of a vision tower get no gradient from text.
        "ddp_find_unused_parameters": model.config.get_text_config() is not model.config,
        "dataloader_pin_memory": False,
        **({"router_aux_loss_coef": 0.0} if config.constrained else {}),
    }
    # Our rollouts do both. TRL would look at an episode's last token only, and its checkpoints
    # do not hold the shuffles of finished passes.
    left_to_us = {MASK_CUT_REPLIES: False, SHUFFLE: False}
    made: Any = _OneGpuConfig(**{**ours, **config.trl, **left_to_us})
    check_episodes("TRL's generation batch", made.generation_batch_size // made.world_size)
    # Episodes that several updates share are in no checkpoint, so save only between such rounds.
    accumulated = made.gradient_accumulation_steps
    round_length = lcm(made.steps_per_generation * made.num_iterations, accumulated) // accumulated
    if round_length > 1:
        every = made.save_steps * (config.steps if made.save_steps < 1 else 1)
        made.save_steps = ceil(every / round_length) * round_length
    return made  # type: ignore[no-any-return]
