"""Several attempts in one conversation."""

import itertools

import gymnasium as gym
import pytest
from gymnasium.wrappers import TimeLimit
from hypothesis import given
from hypothesis import strategies as st

import pfl
from pfl.llm import ContextOverflowError, Task, TextLake, compare, evaluate
from pfl.wrappers import Trials
from tests.llm.processes import whole_lines

WORDS = ["Left", "Down", "Right", "Up"]


def trial(board, episodes=3, limit=4, **options):
    env = TextLake(Trials(TimeLimit(pfl.LakeEnv(fixed_map=board), limit), episodes), **options)
    env.reset(seed=0)
    return env


def test_the_prompt_states_the_rule_and_a_new_attempt_costs_no_reply():
    env = trial(["HSG"], limit=2)
    assert "3 attempts" in env.system_prompt
    assert "attempt" not in trial(["SG"], 1).system_prompt

    text, *outcome, info = env.step("Left")
    assert text == "X  _  G\nYou fell in.\n\nAttempt 2 of 3 begins.\nO  P  G\nTurns left: 2"
    assert (outcome, info["episode_over"], info["won"]) == ([0, False, False], True, False)
    _, *outcome, info = env.step("Right")
    assert (outcome, info["won"]) == ([1, False, False], True)
    assert not env.step("Up")[4]["episode_over"]
    assert env.step("Up")[1:4] == (0, True, False)
    assert env.attempts == ["hole", "success", "max_steps_reached"]
    assert len(env.messages) == 2 + 2 * 4
    with pytest.raises(gym.error.ResetNeeded):
        env.step("Up")


def test_invalid_replies_use_up_one_attempt_only():
    env = trial(["SFG"], 2, limit=2)
    for reply in ("Right", "hm", "Right", "Right"):
        env.step(reply)
    assert (env.attempts, env.env.wins) == (["max_steps_reached", "success"], [False, True])


def test_a_picture_shows_both_the_end_and_the_new_start():
    env = trial(["SG"], image=True)
    first, info = env.messages[-1]["content"][0], env.step("Right")[4]
    end, _, start, _ = env.messages[-1]["content"]
    assert start == first != end
    assert info["image"] == start["image_url"]["url"]


def test_a_time_limit_outside_the_trial_is_refused():
    with pytest.raises(ValueError, match="put Trials outside"):
        TextLake(TimeLimit(Trials(pfl.LakeEnv(), 2), 5))


@given(st.integers(0, 99), st.lists(st.integers(0, 3), min_size=12, max_size=12))
def test_it_plays_like_the_trial_beneath(seed, actions):
    def stack():
        row = {"board": "SFH/FFG", "is_slippery": True, "permute_actions": True, "max_steps": 4}
        return Trials(Task.from_row(row).make_env(), 3)

    plain, env = stack(), TextLake(stack())
    plain.reset(seed=seed), env.reset(seed=seed)
    for action in actions:
        _, reward, done, _, info = plain.step(action)
        if info["episode_over"] and not done:
            plain.step(0)
        assert env.step(WORDS[action])[1:3] == (reward, done)
        assert env.unwrapped.s == plain.unwrapped.s
        if done:
            break
    assert [ending == "success" for ending in env.attempts] == plain.wins


async def learner(messages):
    return "Right" if any("fell in" in message["content"] for message in messages) else "Left"


def test_success_is_reported_by_attempt(llm, task_file, tmp_path):
    tasks = [Task.from_row({"board": board}) for board in ("HSG", "GSH")]
    summary = evaluate(tasks, learner, tmp_path / "a", trial_episodes=3)
    assert (summary["by_attempt"], summary["success_rate"]) == ([0.5, 1, 1], pytest.approx(5 / 6))
    rows = whole_lines(tmp_path / "a" / "episodes.jsonl")
    assert [row["attempts"] for row in rows] == [[False, True, True], [True] * 3]

    evaluate(tasks, "expert", tmp_path / "b", trial_episodes=3)
    assert compare(tmp_path / "a", tmp_path / "b")["difference"] == pytest.approx(1 / 6)
    with pytest.raises(ValueError, match="trial_episodes was 3"):
        evaluate(tasks, "expert", tmp_path / "b")

    command = ["eval", "--tasks", task_file, "--agent", "expert", "--out", tmp_path / "c"]
    status, printed = llm(*command, "--trial-episodes", 2)
    assert (status, "attempt 2 100.0%" in " ".join(printed.split())) == (0, True)


def test_an_overflow_loses_only_the_attempts_that_are_left():
    async def forgetful(messages):
        if len(messages) > 2:
            raise ContextOverflowError
        return "Right"

    summary = evaluate([Task.from_row({"board": "SG"})], forgetful, trial_episodes=3)
    assert summary["by_attempt"] == [1, 0, 0]


@pytest.mark.parametrize("pay", [{}, {"step_reward": -0.5, "goal_reward_low": 0.2}])
def test_the_ceiling_is_that_of_finding_the_permutation_out(pay):
    """With one move an attempt, the k-th attempt wins if the right word is among the first k."""
    task = Task.from_row({"board": "SG", "permute_actions": True, "max_steps": 9, **pay})
    for attempts, share in ((1, 1 / 4), (3, (1 + 2 + 3) / 4 / 3)):
        summary = evaluate([task], "random", trial_episodes=attempts, text={"max_turns": 1})
        assert (summary["ceiling"], summary["best_success"]) == (pytest.approx(share), 1)
    assert evaluate([Task.from_row({"board": "SG"})], "random")["ceiling"] is None


def test_an_agent_that_reads_its_attempts_reaches_the_ceiling(llm, tmp_path):
    async def tries_each_word(messages):
        for word, result in zip(messages[2::2], messages[3::2], strict=True):
            if "reached a goal" in result["content"]:
                return word["content"]
        return WORDS[len(messages) // 2 - 1]

    rows = (
        {"board": "SG", "max_steps": 1, "blueprint": {"action_permutation": order}}
        for order in itertools.permutations(range(4))
    )
    summary = evaluate(map(Task.from_row, rows), tries_each_word, tmp_path, trial_episodes=3)
    assert summary["by_attempt"] == [0.25, 0.5, 0.75]
    assert summary["ceiling"] == pytest.approx(summary["success_rate"])
    printed = " ".join(llm("table", tmp_path)[1].split())
    assert "Bayes-optimal ceiling 50.0" in printed
    assert "blind walker (full knowledge) 100.0" in printed
