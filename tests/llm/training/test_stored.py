"""Runs that each released version stored. The unfinished ones were stopped after step 1."""

import json
import shutil
from dataclasses import replace

import pytest

from pfl.llm import evaluate, read_tasks
from tests.llm.processes import whole_lines
from tests.llm.training.support import contents, metrics, random_model, tokenizer_with
from tests.support import FIXTURES

# isort: split
from pfl.llm.training import LocalAgent, TrainConfig, train
from pfl.llm.training._policy import Policy

pytestmark = pytest.mark.slow

SAMPLES = FIXTURES / "llm"
SIZES = {"model": "tiny", "steps": 3, "batch_size": 3, "group_size": 4, "lora_rank": 1}
ON_FILES = TrainConfig(
    **SIZES | {"batch_size": 2, "group_size": 8}, q_star_weight=0, tasks=SAMPLES / "training_tasks"
)


def copy_of(sample, tmp_path):
    return shutil.copytree(SAMPLES / f"training_{sample}", tmp_path / "run")


@pytest.mark.parametrize("sample", ["grpo_v2", "values_v3"])
def test_a_run_on_the_same_boards_goes_on_with_the_method_that_it_began_with(tmp_path, sample):
    out, seen = copy_of(sample, tmp_path), []
    manifest = (out / "run.json").read_bytes()
    summary = train(out, ON_FILES, lambda row, last_step: seen.append(row["step"]))
    assert (seen, (out / "run.json").read_bytes()) == ([1, 2, 3], manifest)
    assert summary["method"] == ("grpo" if sample == "grpo_v2" else "value_fitting")
    ignored = {"version": None, "seconds": None}
    for row, expected in zip(metrics(out), whole_lines(out / "unbroken.jsonl"), strict=True):
        assert row | ignored == pytest.approx(expected | ignored, abs=0.01)


@pytest.mark.parametrize(
    ("sample", "changes", "reason"),
    [
        ("compact_v1", {}, "wrote prompts"),
        ("trl_v1", {"trl": {"top_p": 0.9}}, "wrote prompts"),
        ("compact_v2", {}, "training boards with the player elsewhere"),
    ],
)
def test_a_run_that_would_change_its_meaning_is_left_whole(
    tmp_path, monkeypatch, sample, changes, reason
):
    monkeypatch.setattr("pfl.llm.training._data._MADE_TASKS", 10)
    out = copy_of(sample, tmp_path)
    before = contents(out)
    with pytest.raises(ValueError, match=f"older pfl and cannot go on.*{reason}"):
        train(out, TrainConfig(**SIZES, **changes))
    assert contents(out) == before


@pytest.mark.parametrize(
    ("sample", "settings"),
    [("v1", {"steps": 2, "lora_rank": 1}), ("finished_v2", {"steps": 1})],
)
def test_a_finished_run_opens_with_the_scores_that_it_has(tmp_path, sample, settings):
    out, config = copy_of(sample, tmp_path), TrainConfig(model="tiny", **settings)
    if sample == "v1":
        shutil.copy(SAMPLES / "training_summary_v1.json", out / "summary.json")
    before = contents(out)
    with pytest.warns(UserWarning, match="held-out boards could be training boards"):
        assert train(out, config) == json.loads(before[out / "summary.json"])
    with pytest.raises(ValueError, match="seed was 0, now 1"):
        train(out, replace(config, seed=1))
    assert contents(out) == before


def test_a_manifest_that_version_1_left_on_refusing_binds_nothing(small, tmp_path):
    shutil.copy(SAMPLES / "training_v1" / "run.json", tmp_path)
    assert train(tmp_path, replace(small, steps=1))["q_star_weight"] == 1


def test_a_model_is_prompted_as_it_was_in_training(small, tmp_path, monkeypatch):
    tokenizer = tokenizer_with("gptoss")
    for part in (random_model("llama"), tokenizer):
        part.save_pretrained(base := str(tmp_path / "base"))
    train(tmp_path / "run", replace(small, model=base, steps=1, batch_size=1, eval_size=1))
    shutil.copytree(base, tmp_path / "run" / "model" / "base")
    asked, draw = [], Policy.draw
    monkeypatch.setattr(Policy, "draw", lambda *given: asked.extend(given[1]) or draw(*given))
    for version, ending in ((1, "<|start|>assistant"), (2, "final<|message|>")):
        shutil.copy(SAMPLES / f"agent_v{version}.json", tmp_path / "run/model/pfl_agent.json")
        summary = evaluate(read_tasks(small.tasks / "test.jsonl", 1), LocalAgent(tmp_path / "run"))
        assert summary["valid_move_rate"] == 1
        assert tokenizer.decode(asked[-1]).endswith(ending)
