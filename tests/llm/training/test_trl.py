"""The TRL engine, and its options."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from pfl.llm import read_tasks, write_tasks
from tests.llm.training.support import adapter, corridors, has_learnt, metrics, stop_at

# isort: split
import torch
from trl.trainer.grpo_config import GRPOConfig

from pfl.llm.training import _trl, train
from pfl.llm.training._policy import Policy
from pfl.llm.training._transcript import Transcript

pytestmark = pytest.mark.slow

FREE = {"constrained": False, "max_new_tokens": 2, "text": {"system_prompt": "", "examples": 0}}


@pytest.fixture
def brief(small, tmp_path):
    """One training task, which is fewer than a batch."""
    sizes = {"steps": 1, "batch_size": 2, "group_size": 4}
    return replace(small, engine="trl", tasks=corridors(tmp_path), **sizes)


def test_it_raises_the_reward_and_reports_nothing_to_the_hub(brief, tmp_path, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.utils._telemetry._start_telemetry_thread", pytest.fail)
    train(tmp_path / "run", replace(brief, steps=12, group_size=8, checkpoint_every=20))
    rewards = [row["reward"] for row in metrics(tmp_path / "run")[1:]]
    assert len(rewards) == 12
    assert np.mean(rewards[-3:]) > np.mean(rewards[:2]) + 0.3
    state = json.loads((tmp_path / "run/trl/checkpoint-12/trainer_state.json").read_text())
    assert 0.5 < state["log_history"][0]["entropy"] <= np.log(4)  # Among four words, not all.


def test_turns_share_a_passage_only_while_prompts_continue_it():
    transcript = Transcript()
    transcript.add_turn((1, 2), (3,))
    transcript.add_turn((1, 2, 3, 4), (5, 6), trained=False)
    transcript.add_turn((1, 7), (8,))
    assert transcript.tokens == (1, 2, 3, 4, 5, 6, 1, 7, 8)
    assert np.flatnonzero(transcript.own).tolist() == [2, 8]
    assert transcript.passages() == [range(6), range(6, 9)]


def test_masking_drops_cut_replies_and_keeps_the_rest(brief, tmp_path, monkeypatch):
    def draw(self, prompts, temperature):
        whole, cut = self.tokens_of("Right"), self.encode("Left Left")
        return [cut if number % 3 == 2 else whole for number in range(len(prompts))]

    def watched(self, prompts, trainer, play=_trl._Rollouts.play):
        out = play(self, prompts, trainer)
        for tokens, mask in zip(out["completion_ids"], out["env_mask"], strict=True):
            trained.update(
                trainer.processing_class.convert_ids_to_tokens(np.compress(mask, tokens))
            )
        return out

    monkeypatch.setattr(Policy, "draw", draw)
    monkeypatch.setattr(_trl._Rollouts, "play", watched)
    for masked in (True, False):
        trained, out = set(), tmp_path / str(masked)
        train(out, replace(brief, **FREE, trl={"mask_truncated_completions": masked}))
        assert (has_learnt(out), "Right" in trained, "Left" in trained) == (True, True, not masked)


def test_a_run_that_trains_nothing_says_so(brief, tmp_path, monkeypatch):
    monkeypatch.setattr(Policy, "draw", lambda self, asked, _: [self.encode("? ?")] * len(asked))
    with pytest.raises(ValueError, match="every reply was cut at max_new_tokens=2"):
        train(tmp_path / "run", replace(brief, **FREE, trl={"mask_truncated_completions": True}))
    assert not (tmp_path / "run").exists()
    with pytest.warns(UserWarning, match="changed no weight"):
        train(tmp_path / "run", replace(brief, **FREE))
    assert not has_learnt(tmp_path / "run")


@pytest.mark.parametrize(
    "option",
    [
        {"use_vllm": True},
        {"vllm_mode": "server"},
        {"top_p": 0.9},
        {"top_k": 5},
        {"min_p": 0.1},
        {"repetition_penalty": 1.2},
        {"generation_kwargs": {"typical_p": 0.5}},
        {"chat_template_kwargs": {"enable_thinking": True}},
        {"max_completion_length": 5},
        {"mask_truncated_completions": True},
        {"max_steps": 3},
        {"eval_steps": 3},
        {"save_only_model": True},
        {"sapo_temperature_pos": 2.0},
        {"entropy_target": 1.0},
    ],
    ids=lambda option: next(iter(option)),
)
def test_an_option_that_would_do_nothing_is_refused_by_name(brief, tmp_path, option):
    with pytest.raises(ValueError, match=f"trl option {next(iter(option))} cannot take effect"):
        train(tmp_path / "run", replace(brief, trl=option))
    assert not (tmp_path / "run").exists()


def test_temperature_has_an_effect_and_options_that_say_nothing_have_none(brief, tmp_path):
    options = {"plain": {}, "idle": {"use_vllm": False, "top_p": 1}, "hot": {"temperature": 3.0}}
    for name, trl in options.items():
        train(tmp_path / name, replace(brief, trl=trl))
    plain, idle, hot = (adapter(tmp_path / name) for name in options)
    assert (torch.equal(plain, idle), torch.equal(plain, hot)) == (True, False)


@pytest.mark.parametrize(
    ("trl", "tasks", "resumed_at"),
    [
        ({"num_iterations": 2, "beta": 0.1}, 40, 2),
        ({"steps_per_generation": 4}, 40, 2),
        ({}, 5, 3),  # In the middle of the second pass over the tasks.
        ({"steps_per_generation": 3}, 3, 3),
    ],
    ids=str,
)
def test_a_resumed_run_repeats_its_episodes_and_its_order(small, tmp_path, trl, tasks, resumed_at):
    write_tasks(read_tasks(small.tasks / "train.jsonl", tasks), tmp_path / "train.jsonl")
    shutil.copy(small.tasks / "test.jsonl", tmp_path)
    sizes = {"steps": 6, "batch_size": 2, "group_size": 2, "checkpoint_every": 1}
    config = replace(small, engine="trl", tasks=tmp_path, trl=trl, **sizes)
    train(tmp_path / "whole", config)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "parts", config, stop_at(4))
    seen = []
    train(tmp_path / "parts", config, lambda row, last_step: seen.append(row["step"]))
    assert seen[0] == resumed_at
    assert metrics(tmp_path / "parts") == metrics(tmp_path / "whole")
    assert torch.equal(adapter(tmp_path / "parts"), adapter(tmp_path / "whole"))


@pytest.mark.parametrize("shuffled", [True, False])
def test_each_pass_plays_every_task_once(small, tmp_path, monkeypatch, shuffled):
    def watched(groups, *others, play_all=_trl.play_all, **options):
        played.extend(play for (play,) in groups)
        play_all(groups, *others, **options)

    tasks, played = read_tasks(small.tasks / "train.jsonl", 6), []
    write_tasks(tasks, tmp_path / "train.jsonl")
    shutil.copy(small.tasks / "test.jsonl", tmp_path)
    monkeypatch.setattr(_trl, "play_all", watched)
    trl = {"shuffle_dataset": shuffled, "steps_per_generation": 1}  # Three batches an update.
    sizes = {"steps": 4, "batch_size": 3, "group_size": 2}
    train(tmp_path / "run", replace(small, engine="trl", tasks=tmp_path, trl=trl, **sizes))
    order = [tasks.index(play.task) for play in played]
    first, second = order[:12:2], order[12::2]
    assert order[::2] == order[1::2]
    assert sorted(first) == sorted(second) == list(range(6))
    assert (first == second == list(range(6)), first != second) == (not shuffled, shuffled)
    assert len({play.seed for play in played}) == 24


def test_a_process_that_sees_two_gpus_uses_one(brief, tmp_path, monkeypatch):
    def with_two_gpus(self, set_up=GRPOConfig.__post_init__):
        set_up(self)
        self._n_gpu = 2  # What transformers notes on such a machine.

    monkeypatch.setattr(GRPOConfig, "__post_init__", with_two_gpus)
    train(tmp_path / "run", brief)
    assert has_learnt(tmp_path / "run")
