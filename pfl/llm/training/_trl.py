"""GRPO on whole conversations, by TRL's trainer."""

import warnings
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import load_peft_weights, set_peft_model_state_dict
from transformers import PrinterCallback, TrainerCallback
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer

from pfl.core import checks
from pfl.llm._text_lake import TextLake
from pfl.llm.training._lanes import Play, play_all
from pfl.llm.training._loop import BETAS, DECAY_SHARE, WARM_UP_STEPS
from pfl.llm.training._packing import Tokens
from pfl.llm.training._policy import Policy, conversation_of
from pfl.llm.training._run import Run, outcome_figures

_FOLDER = "trl"
_WHOLE = "whole"  # Marks a checkpoint that was written to the end.
_OPTIONS = [field.name for field in fields(GRPOConfig)]
_RECOMPUTE = (  # Renamed in transformers 5.23.
    "activation_checkpointing"
    if "activation_checkpointing" in _OPTIONS
    else "gradient_checkpointing"
)


def last_checkpoint(out: Path) -> tuple[int, Path | None]:
    """The GRPO steps that it holds, and its folder."""
    folders = [marker.parent for marker in (out / _FOLDER).glob(f"checkpoint-*/{_WHOLE}")]
    return max(((int(f.name.partition("-")[2]), f) for f in folders), default=(0, None))


def check_options(options: Sequence[str]) -> None:
    for name in options:
        if name not in _OPTIONS:
            raise ValueError(checks.unknown_name("trl option", name, _OPTIONS))


def train_with_trl(run: Run) -> None:
    done, checkpoint = last_checkpoint(run.out)
    if checkpoint and done == run.config.steps:  # Resumed here, the trainer would take one more.
        weights = load_peft_weights(str(checkpoint))
        set_peft_model_state_dict(run.policy.model, weights)
        return
    rollouts = _Rollouts(run)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are using 'rollout_func'")
        trainer = _Trainer(
            model=run.policy.model,
            processing_class=run.policy.tokenizer,
            args=_arguments(run),
            train_dataset=Dataset.from_dict({"prompt": [*map(str, range(len(run.train_tasks)))]}),
            rollout_func=rollouts.play,
            reward_funcs=discounted_return,
            callbacks=[rollouts],
        )
    trainer.allowed_tokens = run.policy.action_tokens if run.policy.constrained else None
    trainer.rollouts = rollouts
    trainer.remove_callback(PrinterCallback)
    trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)


def discounted_return(returns: list[float | None], **others: Any) -> list[float | None]:
    return returns


def _arguments(run: Run) -> GRPOConfig:
    config = run.config
    together = next(size for size in range(8, 0, -1) if config.group_size % size == 0)
    arguments = {
        "output_dir": str(run.out / _FOLDER),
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
        _RECOMPUTE: run.accelerator.device.type != "cpu",
        "use_cpu": run.accelerator.device.type == "cpu",
        "bf16": run.policy.model.dtype == torch.bfloat16,
        "seed": config.seed,
        "save_steps": config.checkpoint_every,
        "save_total_limit": 2,
        "logging_steps": 1,
        "report_to": list(config.report_to),
        "disable_tqdm": True,
        "ddp_find_unused_parameters": False,
        "dataloader_pin_memory": False,
    }
    if config.constrained:
        arguments["router_aux_loss_coef"] = 0.0  # Our scoring gives no such loss.
    return GRPOConfig(**arguments | dict(config.trl))


class _Trainer(GRPOTrainer):
    allowed_tokens: list[int] | None
    rollouts: "_Rollouts"

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        ours = {f"lake/{name}": value for name, value in self.rollouts.recorded.items()}
        super().log(logs | ours, start_time)

    def _send_telemetry(self) -> None:
        """TRL would report each run to Hugging Face."""

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: Any,
        attention_mask: Any,
        logits_to_keep: int,
        *a: Any,
        **k: Any,
    ) -> Any:
        """Scores a constrained reply among the tokens that it was drawn from, not among all."""
        if self.allowed_tokens is None:
            return super()._get_per_token_logps_and_entropies(
                model, input_ids, attention_mask, logits_to_keep, *a, **k
            )
        completions = input_ids[:, -logits_to_keep:]
        chosen = completions[..., None] == completions.new_tensor(self.allowed_tokens)
        (columns,) = chosen.any(dim=2).any(dim=0).nonzero(as_tuple=True)
        before = columns + input_ids.shape[1] - logits_to_keep - 1
        with self.accelerator.autocast():
            logits = model(
                input_ids=input_ids,
                attention_mask=attention_mask,
                logits_to_keep=before,
                use_cache=False,
            ).logits
        log_probs = (logits[..., self.allowed_tokens].float() / self.temperature).log_softmax(dim=2)
        # The lake's tokens keep a score of 0. `env_mask` leaves them out of the loss.
        blank = log_probs.new_zeros(completions.shape)
        scores = blank.index_copy(1, columns, (log_probs * chosen[:, columns]).sum(dim=2))
        entropies = blank.index_copy(1, columns, -(log_probs.exp() * log_probs).sum(dim=2))
        return scores, entropies, None


class Transcripts:
    """Draws replies, and keeps each episode as the very tokens that the model read and wrote."""

    def __init__(self, policy: Policy, temperature: float) -> None:
        self._policy, self._temperature = policy, temperature
        self.prompts: dict[Play, Tokens] = {}
        self.completions: dict[Play, list[int]] = {}
        self.own: dict[Play, list[int]] = {}  # 1 where the model drew the token
        self._last_reply: dict[Play, Tokens] = {}

    def respond(self, waiting: Sequence[tuple[Play, TextLake]]) -> list[str]:
        policy = self._policy
        for play, env in waiting:
            if play in self.prompts:
                bridge = policy.bridge(self._last_reply[play], env.messages[-1]["content"])
                self._extend(play, bridge, own=0)
            else:
                self.prompts[play] = policy.prompt(conversation_of(env.messages))
                self.completions[play], self.own[play] = [], []
        so_far = [(*self.prompts[play], *self.completions[play]) for play, _ in waiting]
        replies = policy.draw(so_far, self._temperature)
        for (play, _), reply in zip(waiting, replies, strict=True):
            self._last_reply[play] = reply
            self._extend(play, reply, own=1)
        return [policy.text_of(reply) for reply in replies]

    def _extend(self, play: Play, tokens: Tokens, own: int) -> None:
        self.completions[play] += tokens
        self.own[play] += [own] * len(tokens)


class _Rollouts(TrainerCallback):
    def __init__(self, run: Run) -> None:
        self._run = run
        self._figures: dict[str, float] = {}
        self.recorded: dict[str, float] = {}

    def play(self, prompts: list[str], trainer: GRPOTrainer) -> dict[str, Any]:
        """TRL's `rollout_func`. A prompt is a task's number, already repeated for its group."""
        run = self._run
        generator = run.generator(run.config.warm_start_steps + trainer.state.global_step + 1)
        plays = [Play(run.train_tasks[int(p)], int(generator.integers(2**31))) for p in prompts]
        torch.manual_seed(int(generator.integers(2**63)))
        transcripts = Transcripts(run.policy, trainer.temperature)
        with run.policy.playing():
            play_all([[play] for play in plays], run.config.text, transcripts.respond, lanes=1)
        self._figures = outcome_figures(plays)
        return {
            "prompt_ids": [list(transcripts.prompts[play]) for play in plays],
            "completion_ids": [transcripts.completions[play] for play in plays],
            "env_mask": [transcripts.own[play] for play in plays],
            "logprobs": None,
            "returns": [play.returns(run.config.discount)[0] for play in plays],
        }

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        step = self._run.config.warm_start_steps + state.global_step
        self.recorded = self._run.record(step, "grpo", self._figures)

    def on_save(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._run.accelerator.wait_for_everyone()
        if state.is_world_process_zero:
            (Path(args.output_dir) / f"checkpoint-{state.global_step}" / _WHOLE).touch()
