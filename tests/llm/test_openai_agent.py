import asyncio
import itertools
import json

import pytest

from pfl.llm import AgentUnavailableError, OpenAIAgent, Task, evaluate
from tests.llm.processes import whole_lines
from tests.llm.server import completion, play_well, route

HELLO = [{"role": "user", "content": "hello"}]


def ask(server, messages=HELLO, **options):
    async def once():
        async with OpenAIAgent(server.url, "m", **options) as agent:
            return await agent(messages)

    return asyncio.run(once())


@pytest.fixture
def pauses(monkeypatch):
    """Records the pauses between tries, in place of taking them."""
    asked, sleep = [], asyncio.sleep

    async def record(seconds):
        asked.extend([seconds] if seconds else [])
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", record)
    return asked


def test_pauses_double_up_to_a_minute(server, pauses):
    server.answer = lambda request: (503, {})
    with pytest.raises(RuntimeError, match="503.*tried 6 times"):
        ask(server, backoff=10, retries=5)
    assert server.calls == 6
    assert pauses[:3] == pytest.approx([10, 20, 40], rel=0.25)
    assert pauses[3:] == [60, 60]


def test_the_server_may_set_the_pause(server, pauses):
    busy = 429, {}, {"Retry-After": "7.5"}
    server.answer = lambda request: busy if request["call"] == 1 else completion("Up")
    assert (ask(server), pauses) == ("Up", [7.5])


@pytest.mark.parametrize(
    ("headers", "pause"),
    [
        ({"retry-after-ms": "250", "Retry-After": "1"}, 0.25),
        ({"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}, 60),
        ({"Retry-After": "soon"}, pytest.approx(0.5, rel=0.25)),
    ],
)
def test_other_ways_to_set_the_pause(server, pauses, headers, pause):
    server.answer = lambda r: (429, {}, headers) if r["call"] == 1 else completion("Up")
    assert (ask(server), pauses) == ("Up", [pause])


def test_gemini_sets_the_pause_in_the_body(server, pauses):
    delay = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "23s"}
    busy = 429, [{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": [delay]}}]
    server.answer = lambda request: busy if request["call"] == 1 else completion("Up")
    assert (ask(server), pauses) == ("Up", [23])


def test_an_empty_account_is_not_retried(server):
    server.answer = lambda r: (429, {"error": {"code": "insufficient_quota", "message": "Pay."}})
    with pytest.raises(AgentUnavailableError, match="Pay.*add credit"):
        ask(server)
    assert server.calls == 1


@pytest.mark.parametrize(
    "failure",
    [
        completion("```Up```", "error"),
        completion("```Up```", "abort"),
        (200, completion("")[1] | {"error": {"message": "upstream died"}}),
        (200, {"choices": [{"message": {"content": ""}, "error": {"code": 502}}]}),
    ],
)
def test_a_failure_inside_a_200_is_the_servers(server, tasks, failure):
    server.answer = lambda request: failure if request["call"] == 1 else completion("Down")
    assert ask(server, backoff=0) == "Down"
    server.answer = lambda request: failure
    summary = evaluate(tasks[:2], OpenAIAgent(server.url, "m", retries=0))
    assert (summary["errors"], summary["success_rate"]) == (2, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, {"code": "context_length_exceeded", "message": "Too much."}),
        (400, {"message": "This model's maximum context length is 4096 tokens."}),
        (400, {"message": "The prompt (length 9) is longer than the maximum model length of 8."}),
        (400, {"message": "prompt is too long: 9 tokens > 8 maximum"}),
        (500, {"type": "exceed_context_size_error"}),
        (200, {"type": "exceed_context_size_error"}),
        (400, {"message": "request (9 tokens) exceeds the available context size (8 tokens)"}),
    ],
)
def test_an_overflow_is_the_models_loss_even_at_the_first_request(server, tasks, status, error):
    server.answer = lambda r: (status, {"error": error}) if r["call"] == 1 else play_well(r)
    summary = evaluate(tasks[:4], OpenAIAgent(server.url, "m"), concurrency=1)
    assert (summary["success_rate"], summary["errors"]) == (0.75, 0)
    assert summary["terminate_reasons"]["context_overflow"] == 1


def test_a_deadline_is_no_overflow(server):
    server.answer = lambda request: (504, {"error": "context deadline exceeded"})
    with pytest.raises(RuntimeError, match="tried 1 times"):
        ask(server, retries=0)


def test_the_length_limit_goes_by_the_name_that_the_server_wants(server, tasks):
    limits = []

    def answer(request):
        if "max_tokens" in request:
            return 400, {"error": {"message": "Use 'max_completion_tokens' instead."}}
        limits.append(request["max_completion_tokens"])
        return play_well(request)

    server.answer = answer
    agent = OpenAIAgent(server.url, "m", sampling={"max_tokens": 9}, retries=0)
    assert evaluate(tasks[:4], agent, concurrency=2)["success_rate"] == 1
    assert set(limits) == {9}
    assert server.calls <= len(limits) + 2


def test_a_query_and_the_word_none_reach_the_server(llm, server, task_file, tmp_path):
    requests = []
    server.answer = lambda request: requests.append(request) or (401, {"error": "bad hunter2"})
    status, printed = llm(
        *("eval", "--tasks", task_file, "--out", tmp_path / "out", "--model", "m"),
        *("--base-url", f"{server.url}?api-version=2024-10-21&key=hunter2", "--concurrency", 1),
        *("--sampling", "reasoning_effort=none", "--sampling", "reasoning={effort: none}"),
        *("--sampling", "seed=null", "--sampling", "user=none of us"),
    )
    sent = {"reasoning_effort": "none", "reasoning": {"effort": "none"}, "seed": None}
    sent |= {"user": "none of us", "query": "api-version=2024-10-21&key=hunter2"}
    assert sent.items() <= requests[0].items()
    assert (status, "hunter2" in printed) == (1, False)
    assert not (tmp_path / "out").exists()


def test_faults_are_counted_by_name_and_nothing_empty_or_thought_goes_back(server, tmp_path):
    usage = {"prompt_tokens": 10, "completion_tokens": 4}
    usage["completion_tokens_details"] = {"reasoning_tokens": 3}
    answers = [
        completion("If I answer ```Right``` then", "length", usage),
        completion("", "content_filter", usage),
        (400, {"error": {"code": "content_filter"}}),
        completion(None, usage=usage, refusal="I will not."),
        completion("<think>private ```Right```", usage=usage),
        completion("<think>private</think>```Up``` ```Left```", usage=usage, reasoning="private"),
        completion("Right", usage=usage, reasoning_content="apart"),
    ]
    requests = []
    server.answer = lambda request: requests.append(request) or answers[request["call"] - 1]
    summary = evaluate([Task.from_row({"board": "SG"})], OpenAIAgent(server.url, "m"), tmp_path)
    named = {"valid": 2, "unreadable": 1, "cut_off": 1, "filtered": 2, "refused": 1}
    assert (summary["replies"], summary["several_answers"]) == (named, 1)
    assert summary["finish_reasons"] == {"content_filter": 2, "length": 1, "stop": 4}
    assert summary["tokens_per_episode"] == {"prompt": 60, "completion": 24, "reasoning": 18}

    sent = requests[-1]["messages"]
    assert [message["role"] for message in sent[1:]] == ["user", "assistant"] * 6 + ["user"]
    assert all(m["content"].strip() and "private" not in str(m) for m in sent)
    (episode,) = whole_lines(tmp_path / "episodes.jsonl")
    assert episode["actions"] == [None] * 5 + [0, 2]
    assert [step["reasoning"] for step in episode["steps"][-2:]] == ["private", "apart"]
    assert episode["steps"][3]["refusal"] == "I will not."
    assert "private" in episode["messages"][-4]["content"]


@pytest.mark.parametrize("text", [{"examples": 2}, {"history": 1}, {"moves_per_turn": 3}])
def test_the_move_tool(server, tasks, text):
    def answer(request):
        messages, ((name, schema),) = (
            request["messages"],
            request["tools"][0]["function"]["parameters"]["properties"].items(),
        )
        for before, message in itertools.pairwise(messages):  # What servers insist on.
            calls = [call["id"] for call in before.get("tool_calls", [])]
            assert calls == ([message["tool_call_id"]] if message["role"] == "tool" else [])
        moves = route(messages[-1]["content"])
        arguments = json.dumps({name: moves[:3] if schema["type"] == "array" else moves[0]})
        arguments = arguments[:-3] if request["call"] == 2 else arguments
        call = {"id": "x", "type": "function", "function": {"name": "move", "arguments": arguments}}
        return completion(None, "tool_calls", tool_calls=[call])

    server.answer = answer
    agent = OpenAIAgent(server.url, "m", retries=0)
    summary = evaluate(tasks[:4], agent, text=text | {"reply_format": "tool"})
    assert (summary["success_rate"], summary["errors"]) == (1, 0)
    assert summary["replies"]["unreadable"] == 1
