"""GRPO on whole episodes, by TRL's trainer."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from math import ceil, gcd
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from accelerate.utils import gather_object
from datasets import Dataset
from huggingface_hub import constants as hub_constants
from peft import load_peft_weights, set_peft_model_state_dict
from transformers import PrinterCallback, TrainerCallback
from trl.trainer.grpo_trainer import GRPOTrainer

from pfl.llm.tasks._task import Task
from pfl.llm.text._lake import TextLake
from pfl.llm.training._chat import conversation_of
from pfl.llm.training._lanes import Play, play_all
from pfl.llm.training._logits import logits_at
from pfl.llm.training._packing import Tokens, padded
from pfl.llm.training._run import Run, outcome_figures
from pfl.llm.training._transcript import Transcript
from pfl.llm.training._trl_options import FOLDER, MASK_CUT_REPLIES, SHUFFLE, arguments

_WHOLE = "whole"  # Marks a checkpoint that was written to the end.


def last_checkpoint(out: Path) -> tuple[int, Path | None]:
    """The GRPO steps that it holds, and its folder."""
    folders = [marker.parent for marker in (out / FOLDER).glob(f"checkpoint-*/{_WHOLE}")]
    return max(((int(f.name.partition("-")[2]), f) for f in folders), default=(0, None))


def train_with_trl(run: Run) -> None:
    done, checkpoint = last_checkpoint(run.out)
    if checkpoint and done == run.config.steps:  # Resumed here, the trainer would take one more.
        weights = load_peft_weights(str(checkpoint))
        set_peft_model_state_dict(run.policy.model, weights)
        return
    _Trainer(run).train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)


def discounted_return(returns: list[float | None], **others: Any) -> list[float | None]:
    return returns


def _pass_length(tasks: int, args: Any) -> int:
    """How many tasks to give TRL, repeating some, so that a pass over them is whole updates.

    TRL drops a batch that is not full, which with few tasks would be the only one.
    """
    accumulated = args.gradient_accumulation_steps
    batches = accumulated // gcd(accumulated, args.steps_per_generation * args.num_iterations)
    unit: int = batches * args.generation_batch_size // args.num_generations
    return max(tasks, unit) if batches == 1 else ceil(tasks / unit) * unit


class _Trainer(GRPOTrainer):
    def __init__(self, run: Run) -> None:
        self.policy, self.rollouts = run.policy, _Rollouts(run)
        args: Any = arguments(run)
        places = [str(place) for place in range(_pass_length(len(run.train_tasks), args))]
        # The switch behind the variable of that name. TRL would report each run to Hugging Face.
        unreported = patch.object(hub_constants, "HF_HUB_DISABLE_TELEMETRY", True)
        with unreported, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You are using 'rollout_func'")
            super().__init__(
                model=run.policy.model,
                processing_class=run.policy.tokenizer,
                args=args,
                train_dataset=Dataset.from_dict({"prompt": places}),
                rollout_func=self.rollouts.play,
                reward_funcs=discounted_return,
                callbacks=[self.rollouts],
            )
        self.remove_callback(PrinterCallback)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        ours = {f"lake/{name}": value for name, value in self.rollouts.recorded.items()}
        super().log(logs | ours, start_time)

    def _get_per_token_logps_and_entropies(  # type: ignore[override]
        self,
        model: Any,
        input_ids: Any,
        attention_mask: Any,
        logits_to_keep: int,
        batch_size: int | None = None,
        compute_aux_loss: bool = False,
        **others: Any,
    ) -> Any:
        """Scores each reply after the prompt that it was drawn for. Other tokens score 0.

        This is the one private method that we replace, and why TRL's minor version is pinned: no
        hook scores an episode in several passages, or a reply among four tokens.
        """
        size = batch_size or len(input_ids)
        episodes = [
            self.rollouts.transcripts[tuple(ids[mask.bool()].tolist())]
            for ids, mask in zip(input_ids, attention_mask, strict=True)
        ]
        parts = [
            self._score(model, episodes[first : first + size], compute_aux_loss)
            for first in range(0, len(episodes), size)
        ]
        log_probs, entropies, aux_losses = zip(*parts, strict=True)
        own = torch.zeros_like(input_ids[:, -logits_to_keep:], dtype=torch.bool)
        for row, episode in zip(own, episodes, strict=True):
            marks = episode.own[episode.first_reply :]
            row[: len(marks)] = row.new_tensor(marks)
        blank = torch.zeros_like(own, dtype=torch.float32)
        return (
            blank.masked_scatter(own, torch.cat(log_probs).float()),
            blank.masked_scatter(own, torch.cat(entropies).float()),
            torch.stack(aux_losses).mean() if compute_aux_loss else None,
        )

    def _score(self, model: Any, episodes: Sequence[Transcript], with_aux_loss: bool) -> Any:
        """The log-probabilities and entropies of the model's own tokens, in order."""
        spans = [(episode, span) for episode in episodes for span in episode.passages()]
        inputs = padded([e.tokens[s.start : s.stop] for e, s in spans], self.accelerator.device)
        own = [(row, i - s.start) for row, (e, s) in enumerate(spans) for i in s if e.own[i]]
        rows, columns = torch.tensor(own, dtype=torch.long).view(-1, 2).T
        if not self.policy.constrained:
            skipped = min((column for _, column in own), default=1)
            log_probs, entropies, aux_loss = super()._get_per_token_logps_and_entropies(
                model,
                inputs["input_ids"],
                inputs["attention_mask"],
                inputs["input_ids"].shape[1] - skipped,
                compute_entropy=True,
                compute_aux_loss=with_aux_loss,
            )
            assert entropies is not None
            return log_probs[rows, columns - skipped], entropies[rows, columns - skipped], aux_loss
        # A constrained reply is scored among the tokens that it was drawn from, not among all.
        allowed = self.policy.action_tokens
        with self.accelerator.autocast():
            logits = logits_at(
                self.policy.model, (rows, columns - 1), allowed, wrapped=model, **inputs
            )
        log_probs = (logits / self.temperature).log_softmax(dim=1)
        drawn = inputs["input_ids"][rows, columns]
        chosen = drawn[:, None] == drawn.new_tensor(allowed)
        return log_probs[chosen], -(log_probs.exp() * log_probs).sum(dim=1), None


class _Rollouts(TrainerCallback):
    def __init__(self, run: Run) -> None:
        self._run = run
        self._figures: dict[str, float] = {}
        self.recorded: dict[str, float] = {}
        self.transcripts: dict[Tokens, Transcript] = {}  # by their tokens, as TRL hands them back

    def play(self, prompts: list[str], trainer: GRPOTrainer) -> dict[str, Any]:
        """TRL's `rollout_func`. A prompt is a place in the pass, repeated for its group."""
        run, policy, step = self._run, self._run.policy, trainer.state.global_step + 1
        places, tasks = [int(prompt) for prompt in prompts], self._pass(trainer.state.epoch or 0)
        # One update may play several batches, which their first places tell apart.
        generator = run.generator(run.config.warm_start_steps + step, places[0])
        plays = [Play(tasks[p % len(tasks)], int(generator.integers(2**31))) for p in places]
        torch.manual_seed(int(generator.integers(2**63)))
        transcripts: dict[Play, Transcript] = defaultdict(Transcript)
        keep_cut = not run.config.trl.get(MASK_CUT_REPLIES)

        def respond(waiting: Sequence[tuple[Play, TextLake]]) -> list[str]:
            asked = [policy.prompt(conversation_of(env.messages)) for _, env in waiting]
            replies = policy.draw(asked, trainer.temperature)
            for (play, _), prompt, reply in zip(waiting, asked, replies, strict=True):
                transcripts[play].add_turn(prompt, reply, keep_cut or reply[-1] in policy.ends)
            return [policy.text_of(reply) for reply in replies]

        with policy.playing():
            play_all([[play] for play in plays], run.config.text, respond, lanes=1)
        episodes = [transcripts[play] for play in plays]
        if step == 1 and not any(gather_object([any(episode.own) for episode in episodes])):
            raise ValueError(
                f"every reply was cut at max_new_tokens={policy.max_new_tokens}, so "
                f"{MASK_CUT_REPLIES} leaves nothing to train on; raise the one or drop the other"
            )
        self.transcripts = {episode.tokens: episode for episode in episodes}
        self._figures = outcome_figures(plays)
        return {
            "prompt_ids": [list(e.tokens[: e.first_reply]) for e in episodes],
            "completion_ids": [list(e.tokens[e.first_reply :]) for e in episodes],
            "env_mask": [[*map(int, e.own[e.first_reply :])] for e in episodes],
            "logprobs": None,
            "returns": [play.returns(run.config.discount)[0] for play in plays],
        }

    def _pass(self, epoch: float) -> Sequence[Task]:
        """The tasks in the order of this pass over them, which is the same in every process."""
        config, tasks = self._run.config, self._run.train_tasks
        if not config.trl.get(SHUFFLE, True):
            return tasks
        seed = np.random.SeedSequence(config.seed, spawn_key=[int(epoch)])
        return [tasks[number] for number in np.random.default_rng(seed).permutation(len(tasks))]

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        step = self._run.config.warm_start_steps + state.global_step
        self.recorded = self._run.record(step, "grpo", self._figures)

    def on_save(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._run.accelerator.wait_for_everyone()
        if state.is_world_process_zero:
            (Path(args.output_dir) / f"checkpoint-{state.global_step}" / _WHOLE).touch()
