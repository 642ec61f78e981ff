import asyncio
import gc
import itertools
import json
import runpy
import signal
import socket
import sys
import threading
from collections import Counter
from functools import partial
from statistics import fmean

import gymnasium as gym
import pytest
from scipy.stats import binomtest

import pfl
from pfl.llm import (
    AgentUnavailableError,
    Episode,
    OpenAIAgent,
    Task,
    TextLake,
    baseline_success,
    evaluate,
    evaluate_async,
    make_tasks,
    write_tasks,
)
from tests.llm.processes import start, stop_when, whole_lines
from tests.llm.server import completion, play_well, route
from tests.support import ROOT

KEY = "sk-only-for-this-test"


def episodes(folder):
    return whole_lines(folder / "episodes.jsonl")


async def reader(messages):
    return route(messages[-1]["content"])[0]


@pytest.mark.slow
@pytest.mark.parametrize("view", ["grid", "coordinates"])
def test_an_expert_that_sees_only_the_prompt_wins_everything(server, tmp_path, view):
    tasks = make_tasks(0, 20)[1] + make_tasks(0, 10, size=6, sleigh_pair_count=2, tree_prob=0.1)[1]
    summary = evaluate(tasks, OpenAIAgent(server.url, "m"), tmp_path, text={"view": view})
    for name in ("success_rate", "best_success", "valid_move_rate", "optimal_move_rate"):
        assert summary[name] == 1
    assert json.loads((tmp_path / "summary.json").read_text()) == summary
    for episode in episodes(tmp_path):
        assert episode["turns"] == len(episode["actions"]) == tasks[episode["task_index"]].hops
        assert (episode["won"], episode["reward"]) == (True, 1)
        assert f"```{episode['last_action']}```" in episode["messages"][-2]["content"]


@pytest.mark.slow
def test_a_failing_server_loses_no_episode(server, tasks):
    faults = itertools.cycle(
        [
            lambda: (429, {"error": {"message": "slow down"}}, {"Retry-After": "0.01"}),
            lambda: (500, b"oops"),
            lambda: (200, b"{not json"),
            lambda: (200, b"<html>", {"Content-Type": "text/html"}),
            lambda: (200, b"\xff\xfe\x00"),
            lambda: (200, {"choices": []}),
            lambda: (200, [1]),
            lambda: completion(7),
            lambda: None,
            lambda: server.closing.wait() and None,
        ]
    )
    server.answer = lambda r: next(faults)() if r["call"] % 3 == 2 else play_well(r)
    agent = OpenAIAgent(server.url, "m", timeout=1.5, backoff=0.001, retries=15)
    summary = evaluate(tasks, agent)
    assert server.calls > 30
    assert (summary["episodes"], summary["errors"], summary["success_rate"]) == (12, 0, 1)
    assert summary["valid_move_rate"] == 1


def test_empty_and_null_content_are_invalid_replies(server, tasks, tmp_path):
    contents = itertools.cycle([None, "", "\ud800", [{"type": "text", "text": "hm"}]])
    server.answer = lambda request: completion(next(contents))
    summary = evaluate(tasks[:1], OpenAIAgent(server.url, "m"), tmp_path)
    (episode,) = episodes(tmp_path)
    assert episode["actions"] == [None] * tasks[0].max_steps
    assert (episode["terminate_reason"], episode["last_action"]) == ("max_steps_reached", None)
    assert (summary["errors"], summary["valid_move_rate"]) == (0, 0)


@pytest.mark.parametrize(("status", "tries"), [(503, 3), (400, 1)])
def test_errors_are_counted_apart_and_retried_by_the_next_run(
    server, tasks, tmp_path, status, tries
):
    unlucky = TextLake(tasks[3].make_env()).reset()[0]
    server.answer = lambda r: (
        (status, {}) if r["messages"][1]["content"] == unlucky else play_well(r)
    )
    agent = OpenAIAgent(server.url, "m", retries=2, backoff=0)
    summary = evaluate(tasks, agent, tmp_path, concurrency=1)
    assert (summary["episodes"], summary["errors"], summary["success_rate"]) == (12, 1, 1)
    assert server.calls == sum(task.hops for task in tasks) - tasks[3].hops + tries
    assert str(status) in episodes(tmp_path)[3]["error"]

    server.answer, server.calls = play_well, 0
    assert evaluate(tasks, agent, tmp_path)["errors"] == 0
    assert server.calls == tasks[3].hops
    assert sorted(episode["task_index"] for episode in episodes(tmp_path)) == list(range(12))


def test_options_reach_the_server_and_the_key_is_never_written(
    llm, server, task_file, tmp_path, monkeypatch
):
    requests = []

    def answer(request):
        requests.append(request)
        return (500, {"error": f"bad {KEY}"}) if request["call"] == 2 else completion("no")

    server.answer = answer
    monkeypatch.setenv("MY_KEY", KEY)
    (tmp_path / "prompt.txt").write_text("Be brief.\n", encoding="utf-16")
    status, printed = llm(
        *("eval", "--tasks", task_file, "--out", tmp_path / "out", "--base-url", server.url),
        *("--model", "m", "--api-key-env", "MY_KEY", "--max-examples", 2, "--samples", 2),
        *("--temperature", 0.3, "--top-p", 0.9, "--max-tokens", 5, "--sampling", "top_k=20"),
        *("--few-shot", 2, "--system-prompt", tmp_path / "prompt.txt", "--text", "max_turns=1"),
        *("--retries", 0),
    )
    assert (status, len(requests)) == (1, 4)
    assert "0.0% to 25.0%, left open by errors" in printed
    sent = {"temperature": 0.3, "top_p": 0.9, "max_tokens": 5, "top_k": 20, "key": f"Bearer {KEY}"}
    assert sent.items() <= requests[0].items()
    assert (requests[0]["messages"][0]["content"], len(requests[0]["messages"])) == ("Be brief.", 6)
    written = "".join(path.read_text() for path in (tmp_path / "out").iterdir())
    assert "bad [key]" in written
    assert KEY not in written + printed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        ("port", "server is running"),
        ("path", "ends in /v1"),
        ("scheme", "must look like"),
        (401, "OPENAI_API_KEY"),
        (404, "model's name"),
        (400, "model's name"),
        (200, "other than a chat completion"),
    ],
)
def test_a_wrong_url_key_or_model_stops_early(llm, server, task_file, tmp_path, mistake, advice):
    command = ["eval", "--tasks", task_file, "--out", tmp_path / "out", "--max-examples", 4]
    server.answer = lambda request: (mistake, {"error": {"message": "no"}})
    with socket.socket() as unlistened:
        unlistened.bind(("127.0.0.1", 0))
        url = {
            "port": f"http://127.0.0.1:{unlistened.getsockname()[1]}/v1",
            "path": server.url.removesuffix("/v1"),
            "scheme": server.url.removeprefix("http://"),
        }.get(mistake, server.url)
        wrong = ["--base-url", url, "--model", "typo", "--retries", 0, "--concurrency", 1]
        status, printed = llm(*command, *wrong)
    assert (status, advice in printed) == (1, True)
    assert server.calls <= 1
    server.answer = play_well
    assert llm(*command, "--base-url", server.url, "--model", "right")[0] == 0


def test_an_agent_that_keeps_failing_stops_the_run(tasks):
    async def broken(messages):
        raise KeyError("oops")

    with pytest.raises(AgentUnavailableError, match="in a row.*KeyError"):
        evaluate(tasks, broken, samples=100)
    summary = evaluate(tasks, broken)
    assert (summary["errors"], summary["success_rate"], summary["pass_at_k"]) == (12, None, {})
    with pytest.raises(AgentUnavailableError, match="async def"):
        evaluate(tasks, lambda messages: "Up")


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL, "full disk"])
def test_a_stopped_run_resumes(llm, server, tasks, task_file, tmp_path, how):
    out = tmp_path / "out"
    command = ["eval", "--tasks", task_file, "--out", out, "--base-url", server.url, "--model", "m"]
    command += ["--concurrency", 2]
    if how == "full disk":
        process = start(*command, file_limit=9000)
        printed = process.communicate()[0]
        assert "File too large" in printed
    else:
        waiting = threading.Barrier(3)

        def stall(request):
            if request["call"] <= 20:
                return play_well(request)
            waiting.wait()
            return None

        server.answer = stall
        process = start(*command)
        printed = stop_when(lambda: waiting.n_waiting == 2, process, how)
        waiting.abort()
    assert process.returncode != 0
    assert "Traceback" not in printed
    before = episodes(out)
    assert 0 < len(before) < 12

    server.answer, server.calls = play_well, 0
    assert llm(*command)[0] == 0
    assert episodes(out)[: len(before)] == before
    assert sorted(episode["task_index"] for episode in episodes(out)) == list(range(12))
    assert server.calls <= sum(task.hops for task in tasks) - sum(e["turns"] for e in before) + 1


def test_a_run_can_grow_but_not_change(tasks, tmp_path):
    assert evaluate(tasks, "random", tmp_path, max_examples=3)["episodes"] == 3
    grown = evaluate(tasks, "random", tmp_path, samples=3, concurrency=2)
    assert (
        grown
        == evaluate(tasks, "random", samples=3)
        != evaluate(tasks, "random", samples=3, seed=1)
    )
    for change in ({"agent": "expert"}, {"tasks": tasks[1:]}, {"text": {"view": "both"}}):
        with pytest.raises(ValueError, match="other settings"):
            evaluate(**{"tasks": tasks, "agent": "random", "out": tmp_path} | change)
    assert len(episodes(tmp_path)) == 36


def test_a_smaller_run_leaves_the_larger_ones_files(llm, task_file, tmp_path):
    command = ["eval", "--tasks", task_file, "--out", tmp_path / "out", "--agent", "random"]
    assert llm(*command, "--samples", 2)[0] == 0
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    status, printed = llm(*command, "--max-examples", 3)
    assert (status, printed.split()[:2]) == (0, ["episodes", "3"])
    assert "all its 24 episodes" in printed
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_every_task_file_is_played(llm, tasks, task_file, tmp_path):
    write_tasks(tasks[:2], more := tmp_path / "more.jsonl")
    both = ["--tasks", task_file, "--tasks", more]
    assert llm("eval", *both, "--agent", "expert", "--out", tmp_path / "out")[0] == 0
    played = sorted(episodes(tmp_path / "out"), key=lambda row: row["task_index"])
    assert [row["task_id"] for row in played] == [task.task_id for task in tasks + tasks[:2]]
    assert "14 conversations" in llm("demos", *both, "--out", tmp_path / "demos.jsonl")[1]
    assert "keep one" in llm("demos", *both, "--tasks", more, "--out", tmp_path / "d.jsonl")[1]


def test_a_finished_folder_is_only_read(llm, task_file, tmp_path):
    command = ["eval", "--tasks", task_file, "--out", tmp_path / "out", "--agent", "random"]

    def files():
        return {p: (p.stat().st_ino, p.stat().st_mtime_ns) for p in (tmp_path / "out").iterdir()}

    first, before = llm(*command), files()
    assert (llm(*command), files()) == (first, before)
    (tmp_path / "out" / "report.html").unlink()
    assert (llm(*command), files().keys()) == (first, before.keys())


def test_an_edited_agent_does_not_get_the_old_score(tasks, tmp_path, monkeypatch):
    def run(body, folder="out"):
        (tmp_path / "mine.py").write_text(f"async def agent(messages):\n    return {body}\n")
        return evaluate(tasks, runpy.run_path(tmp_path / "mine.py")["agent"], tmp_path / folder)

    assert run("1 / 0")["errors"] == 12  # It achieved nothing, so it may be mended.
    first = run("'Up'")
    assert first["errors"] == 0
    assert run("'Up'  # a comment") == first
    with pytest.raises(ValueError, match="the agent has changed"):
        run("'Down'")


def test_a_partials_arguments_are_part_of_the_agent(tasks, tmp_path):
    async def always(messages, move):
        return move

    evaluate(tasks[:1], partial(always, move="Up"), tmp_path)
    with pytest.raises(ValueError, match="the agent has changed"):
        evaluate(tasks[:1], partial(always, move="Down"), tmp_path)


def test_a_second_job_on_the_folder_is_refused(tasks, tmp_path):
    async def patient(messages):
        await asyncio.sleep(0)
        return await reader(messages)

    async def both():
        jobs = (evaluate_async(tasks, patient, tmp_path) for _ in range(2))
        return await asyncio.gather(*jobs, return_exceptions=True)

    assert "in use by another job" in str(asyncio.run(both())[1])
    assert len(episodes(tmp_path)) == 12


class Fee(pfl.Layer):
    def __init__(self, env, fee):
        super().__init__(env)  # It keeps its argument to itself.
        self.fee = fee

    def dynamics(self, lakes, tables):
        tables.reward -= self.fee


@pytest.mark.slow
@pytest.mark.parametrize(
    "layer",
    [
        lambda env, amount: pfl.wrappers.StepRewards(env, hole=amount),
        lambda env, amount: gym.wrappers.ClipReward(env, max_reward=amount),
        Fee,
    ],
)
def test_a_layers_changed_argument_is_refused_under_a_custom_prompt(tasks, tmp_path, layer):
    def run(amount, **options):
        options |= {"wrap": lambda env: layer(env, amount), "text": {"system_prompt": "Go."}}
        return evaluate(tasks, "expert", tmp_path, **options)

    run(0.1, max_examples=2)
    with pytest.raises(ValueError, match="other settings|wrap has changed"):
        run(0.2)
    assert run(0.1)["episodes"] == 12


@pytest.mark.slow
@pytest.mark.parametrize("walker", ["random", "blind_walker", "one_tile_walker"])
def test_walkers_win_as_often_as_the_summary_says(walker):
    tasks = make_tasks(0, 5, size=4, hole_prob=0.3, mirror_prob=0.3, permute_actions=True)[1]
    summary = evaluate(tasks, walker, samples=20, text={"max_turns": 6})
    exact = baseline_success(tasks, max_moves=6)
    assert {**summary["baselines"], "best": summary["best_success"]} == pytest.approx(exact)
    assert binomtest(summary["terminate_reasons"]["success"], 100, exact[walker]).pvalue > 0.01


@pytest.mark.slow
def test_only_the_episodes_under_way_are_in_memory(tasks):
    under_way, peak, alive = 0, 0, []

    async def agent(messages):
        nonlocal under_way, peak
        under_way += 1
        peak = max(peak, under_way)
        await asyncio.sleep(0)
        under_way -= 1
        return await reader(messages)

    def count(finished, total):
        if finished in (0, 80):
            gc.collect()
            alive.append(sum(type(thing) in (TextLake, Episode) for thing in gc.get_objects()))

    summary = evaluate((tasks * 9)[:100], agent, concurrency=16, progress=count)
    assert (summary["episodes"], summary["success_rate"], peak) == (100, 1, 16)
    assert alive[1] - alive[0] <= 16


def test_the_summary_agrees_with_the_episodes(tasks, tmp_path):
    summary = evaluate(tasks, "random", tmp_path, samples=5)
    rows = episodes(tmp_path)
    assert summary["success_rate"] == fmean(row["won"] for row in rows) > 0
    assert Counter(summary["terminate_reasons"]) == Counter(r["terminate_reason"] for r in rows)
    wins = [[row["won"] for row in rows if row["task_index"] == index] for index in range(12)]
    assert list(summary["pass_at_k"]) == ["1", "2", "4", "5"]
    for k, rate in summary["pass_at_k"].items():
        draws = [any(draw) for won in wins for draw in itertools.combinations(won, int(k))]
        assert rate == pytest.approx(fmean(draws))
    for size, part in summary["by_size"].items():
        assert part["success_rate"] == fmean(row["won"] for row in rows if row["size"] == size)

    for hops, part in summary["by_path_length"].items():
        alike = [row["won"] for row in rows if len(route(row["first_grid"])) == int(hops)]
        assert (part["episodes"], part["success_rate"]) == (len(alike), fmean(alike))

    optimal = []
    for row in rows:
        grids = [row["first_grid"], *(step["grid"] for step in row["steps"])]
        for before, after in itertools.pairwise(grids):
            nearer = "P" in after and len(route(after)) < len(route(before))
            optimal.append(nearer or "*" in after)
    assert summary["optimal_move_rate"] == pytest.approx(fmean(optimal))


def test_repeating_the_same_games_does_not_narrow_the_interval(tasks):
    async def only_short_paths(messages):
        return await reader(messages) if len(messages) < 6 else "I give up"

    wins = sum(task.hops <= 2 for task in tasks)
    exact = binomtest(wins, len(tasks)).proportion_ci()
    assert 0 < wins < len(tasks)
    for samples in (1, 4):
        summary = evaluate(tasks, only_short_paths, samples=samples)
        assert summary["success_interval"] == pytest.approx([exact.low, exact.high])


@pytest.mark.slow
def test_the_expert_reaches_best_success_on_slippery_ice():
    # Here Q* dawdles along the wall, and would almost never arrive in time.
    row = {"board": "SFFF/FHFH/FFFH/HFFG", "is_slippery": True, "max_steps": 12}
    task = Task.from_row(row | {"blueprint": {"action_permutation": [2, 0, 3, 1]}})
    summary = evaluate([task], "expert", samples=80)
    assert summary["best_success"] == pytest.approx(task.best_success)
    assert binomtest(summary["terminate_reasons"]["success"], 80, task.best_success).pvalue > 0.01
    assert summary["optimal_move_rate"] < 1


def test_wrap_adds_a_layer(tasks):
    summary = evaluate(tasks, "expert", wrap=lambda env: pfl.wrappers.StepRewards(env, step=-0.1))
    assert summary["mean_reward"] == pytest.approx(fmean(1.1 - 0.1 * task.hops for task in tasks))


def test_inside_an_event_loop(tasks):
    async def notebook():
        with pytest.raises(RuntimeError, match="await evaluate_async"):
            evaluate(tasks, reader)
        return await evaluate_async(tasks, reader)

    assert asyncio.run(notebook())["success_rate"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give --base-url"),
        (["--agent", "exprt"], "'expert'"),
        (["--agent", "local"], "needs --model"),
        (["--agent", "expert", "--temperature", 1], "no effect"),
        (["--agent", "expert", "--text", "histroy=1"], "did you mean 'history'"),
        (["--agent", "expert", "--samples", 0], "samples"),
        (["--agent", "expert", "--agent", "random"], "--agent is given 2 times"),
        (["--agent", "expert", "--text", "view=grid", "--text", "view=both"], "view is given 2"),
        (["--agent", "expert", "--text", "examples=1", "--few-shot", 2], "examples is given 2"),
        (["--temperature", 0, "--sampling", "temperature=1"], "temperature is given 2"),
        (["--base-url", "http://127.0.0.1", "--model", "m", "--sampling", "n=4"], "use samples"),
        (["--agent", "expert", "--text", "max_turns=1e12"], "max_turns"),
        (["--base-url", "http://127.0.0.1", "--model", "m", "--retries", 10**9], "retries"),
        (["--agent", "local", "--temperature", "nan"], "temperature"),
    ],
)
def test_mistakes_on_the_command_line(llm, task_file, tmp_path, arguments, message):
    status, printed = llm("eval", "--tasks", task_file, "--out", tmp_path / "out", *arguments)
    assert (status, message in printed) == (1, True)
    assert not (tmp_path / "out").exists()


def test_the_example_pays_its_tolls(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / "llm_own_agent.py"), run_name="__main__")
    tolled = [row for row in episodes(tmp_path) if row["won"] and row["reward"] < 1]
    assert tolled
    assert all("costs 0.1" in row["messages"][0]["content"] for row in tolled)
