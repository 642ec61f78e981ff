"""Whose failure is it? Each server's answer is played over loopback, in the server's own form."""

import json
from collections import defaultdict

import pytest

from pfl.llm import AgentUnavailableError, OpenAIAgent, Task, evaluate
from tests.llm.processes import whole_lines
from tests.llm.server import completion, play_well, route

CORRIDOR = Task.from_row({"board": "SFFG/FFFF"})
TOO_MUCH_ROOM = [
    "'max_tokens' or 'max_completion_tokens' is too large: 8192. This model's maximum context "
    "length is 4096 tokens and your request has 200 input tokens (8192 > 4096 - 200).",
    "This model's maximum context length is 4096 tokens. However, you requested 8192 output "
    "tokens and your prompt contains at least 200 input tokens",
    "This model's maximum context length is 4096 tokens. However, you requested 8392 tokens "
    "(200 in the messages, 8192 in the completion).",
    "`inputs` tokens + `max_new_tokens` must be <= 4096.",
    "max_tokens is too large: 8192. This model supports at most 4096 completion tokens",
]


def error(status, message, **more):
    return status, {"error": {"message": message, **more}}


def agent_of(server, retries=3, **sampling):
    return OpenAIAgent(server.url, "m", sampling=sampling, backoff=0, retries=retries)


@pytest.mark.slow
@pytest.mark.parametrize(
    "busy",
    [
        error(500, "Context size has been exceeded.", type="server_error"),
        error(400, "Context size has been exceeded."),
        error(500, "out of memory while allocating for context length 4096"),
    ],
)
def test_a_full_cache_is_retried_and_never_a_loss(server, tasks, busy):
    server.answer = lambda request: busy if request["call"] % 2 else play_well(request)
    assert evaluate(tasks[:4], agent_of(server), concurrency=1)["success_rate"] == 1
    server.answer = lambda request: busy
    summary = evaluate(tasks[:4], agent_of(server))
    assert (summary["errors"], summary["success_range"]) == (4, [0, 1])


@pytest.mark.slow
@pytest.mark.parametrize("words", TOO_MUCH_ROOM)
def test_too_many_max_tokens_stop_the_run_and_can_be_corrected(
    llm, server, task_file, tmp_path, words
):
    server.answer = lambda r: error(400, words) if r["max_tokens"] > 4000 else play_well(r)
    command = ["eval", "--tasks", task_file, "--out", tmp_path / "out", "--model", "m"]
    command += ["--base-url", server.url, "--max-examples", 2, "--max-tokens"]
    status, printed = llm(*command, 8192)
    assert (status, "lower --max-tokens" in printed) == (1, True)
    assert llm(*command, 100)[0] == 0


@pytest.mark.parametrize("text", [{}, {"history": 0}, {"examples": 2}])
def test_later_in_a_conversation_that_is_an_overflow(server, text):
    server.answer = lambda r: play_well(r) if r["call"] == 1 else error(400, TOO_MUCH_ROOM[0])
    summary = evaluate([CORRIDOR], agent_of(server, max_tokens=8192), text=text)
    assert (summary["terminate_reasons"]["context_overflow"], summary["success_rate"]) == (1, 0)
    with pytest.raises(AgentUnavailableError, match="--max-tokens"):
        evaluate([CORRIDOR], agent_of(server, max_tokens=8192), text=text)


def test_a_prompt_that_alone_is_too_long_is_an_overflow(server):
    server.answer = lambda request: error(400, TOO_MUCH_ROOM[2].replace("(200", "(5000"))
    summary = evaluate([CORRIDOR], agent_of(server, max_tokens=8192))
    assert summary["terminate_reasons"]["context_overflow"] == 1


def test_episodes_from_before_the_mistake_showed_are_set_aside(server, tmp_path):
    def answer(request):
        too_long = request["max_tokens"] + len(request["messages"][-1]["content"]) > 100
        return error(400, TOO_MUCH_ROOM[0]) if too_long else play_well(request)

    server.answer, tasks = answer, [CORRIDOR, Task.from_row({"board": "SFFFFFFFFFFG"}), CORRIDOR]
    with pytest.raises(AgentUnavailableError, match="--max-tokens"):
        evaluate(tasks, agent_of(server, max_tokens=60), tmp_path, concurrency=1)
    (first,) = whole_lines(tmp_path / "episodes.jsonl")
    summary = evaluate(tasks, agent_of(server, max_tokens=10), tmp_path)
    assert (summary["episodes"], summary["success_rate"]) == (3, 1)
    assert whole_lines(tmp_path / "episodes-set-aside.jsonl") == [first]
    with pytest.raises(ValueError, match="max_tokens was 10"):
        evaluate(tasks, agent_of(server, max_tokens=5), tmp_path)


def without_message(finish_reason, **more):
    return 200, {"choices": [{"index": 0, "finish_reason": finish_reason, **more}]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (error(400, "Failed", code="tool_use_failed", failed_generation="Right"), "unreadable"),
        (error(400, "Parsing failed", code="output_parse_failed"), "unreadable"),
        (error(500, "error parsing tool call: raw='{', err=unexpected end"), "unreadable"),
        (error(500, "Failed to parse input at pos 13: <|channel>"), "unreadable"),
        (without_message("function_call_filter: MALFORMED_FUNCTION_CALL"), "unreadable"),
        (without_message("error", native_finish_reason="MALFORMED_FUNCTION_CALL"), "unreadable"),
        (error(400, "Could not finish the message because max_tokens was reached."), "cut_off"),
        (without_message("length"), "cut_off"),
        (without_message("content_filter: PROHIBITED_CONTENT"), "filtered"),
        (without_message("content_filter", message=None), "filtered"),
        (completion("Right", "SAFETY"), "filtered"),
        (error(400, "The response was filtered", code="content_filter"), "filtered"),
    ],
)
def test_the_models_failure_costs_it_a_turn_and_gets_no_second_try(server, answer, fault):
    server.answer = lambda request: answer if request["call"] == 1 else play_well(request)
    summary = evaluate([CORRIDOR], agent_of(server, max_tokens=9), text={"max_turns": 3})
    assert (summary["errors"], summary["success_rate"], server.calls) == (0, 0, 3)
    assert (summary["replies"][fault], summary["replies"]["valid"]) == (1, 2)


@pytest.mark.parametrize(
    ("prompts", "text", "overflows"),
    [
        ([3900, 4000, 4000], {}, 1),  # The server drops a message,
        ([3900, 4000, 4002], {}, 1),  # one about as long as the new one,
        ([3900, 4000, 2050], {}, 1),  # or half of the prompt.
        ([3900, 4000, 4100], {}, 0),
        ([3900, 4000, 4000], {"history": 1}, 0),
        ([300, 40, 40], {}, 0),
    ],
)
def test_a_prompt_that_is_cut_short_in_silence_is_an_overflow(server, prompts, text, overflows):
    server.answer = lambda r: completion("Right", usage={"prompt_tokens": prompts[r["call"] - 1]})
    summary = evaluate([CORRIDOR], agent_of(server), text=text)
    assert summary["terminate_reasons"]["context_overflow"] == overflows
    assert summary["success_rate"] == 1 - overflows


def test_a_prompt_that_shrinks_for_a_reason_is_no_overflow(server):
    def cached(request):
        usage = {"prompt_tokens": 2000}
        if request["call"] > 1:
            hit = {"cached_tokens": 1900 + 50 * request["call"]}
            usage = {"prompt_tokens": 50, "prompt_tokens_details": hit}
        return completion("Right", usage=usage)

    server.answer = cached
    assert evaluate([CORRIDOR], agent_of(server))["success_rate"] == 1

    def thinker(request):  # A template keeps thoughts only since the last message of the user's.
        usage = {"prompt_tokens": [300, 2000, 400, 450][request["call"] - 1]}
        if request["call"] == 2:
            return completion("Hm", usage=usage, reasoning_content="so")
        return completion(None, usage=usage, tool_calls=[call_for(request)], reasoning_content="so")

    server.answer, server.calls = thinker, 0
    summary = evaluate([CORRIDOR], agent_of(server), text={"reply_format": "tool"})
    assert summary["success_rate"] == 1


def test_errors_leave_the_headline_open_and_fail_the_command(llm, server, task_file, tmp_path):
    server.answer = lambda r: error(503, "down") if r["call"] <= 2 else play_well(r)
    command = ["eval", "--tasks", task_file, "--out", tmp_path / "out", "--model", "m"]
    command += ["--base-url", server.url, "--max-examples", 4, "--retries", 0, "--concurrency", 1]
    status, printed = llm(*command)
    assert (status, "50.0% to 100.0%, left open" in printed) == (1, True)
    status, printed = llm(*command)
    assert (status, "100.0% (39.8% to 100.0%)" in printed) == (0, True)


def call_for(request, **more):
    arguments = json.dumps({"direction": route(request["messages"][-1]["content"])[0]})
    function = {"name": "move", "arguments": arguments}
    return {"id": f"call_{request['call']}", "type": "function", "function": function, **more}


def gemini(request):
    calls = [call for message in request["messages"] for call in message.get("tool_calls", [])]
    if not all("extra_content" in call for call in calls):
        return 400, [error(400, "Function call is missing a thought_signature")[1]]
    signature = {"google": {"thought_signature": f"thought {request['call']}"}}
    return completion(None, tool_calls=[call_for(request, extra_content=signature)])


def deepseek(request):
    if any(m["role"] == "assistant" and "reasoning_content" not in m for m in request["messages"]):
        return error(400, "The `reasoning_content` in the thinking mode must be passed back")
    thought = f"thought {request['call']}"
    return completion("", tool_calls=[call_for(request)], reasoning_content=thought)


def openrouter(request):
    call = call_for(request)
    for message in request["messages"]:
        for details in message.get("reasoning_details", []):
            assert details["id"] == message["tool_calls"][0]["id"]
    details = [{"id": call["id"], "data": f"thought {request['call']}"}]
    return completion(None, tool_calls=[call], reasoning_details=details)


@pytest.mark.parametrize("examples", [0, 2])
@pytest.mark.parametrize("serve", [gemini, deepseek, openrouter])
def test_with_tools_a_server_gets_back_what_it_needs(server, serve, examples):
    requests = []
    server.answer = lambda request: requests.append(request) or serve(request)
    text = {"reply_format": "tool", "examples": examples}
    assert evaluate([CORRIDOR], agent_of(server, retries=0), text=text)["success_rate"] == 1
    first, second = (m for m in requests[-1]["messages"][-4:] if m["role"] == "assistant")
    assert f"thought {server.calls - 2}" in str(first)
    assert f"thought {server.calls - 1}" in str(second)


def test_mistrals_thinking_and_what_a_reply_cost_are_kept(server, tmp_path):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Not ```Left```"}]}
    usage = {"prompt_tokens": 9, "completion_tokens": 4, "cost": 0.25}
    usage |= {"prompt_tokens_details": {"cached_tokens": 5}}
    usage |= {"completion_tokens_details": {"reasoning_tokens": 3}}
    server.answer = lambda r: completion([thinking, {"type": "text", "text": "Right"}], usage=usage)
    summary = evaluate([CORRIDOR], agent_of(server), tmp_path, samples=2)
    row, _ = whole_lines(tmp_path / "episodes.jsonl")
    assert (row["won"], row["steps"][0]["reasoning"]) == (True, "Not ```Left```")
    assert row["usage"] == {"prompt": 27, "completion": 12, "reasoning": 9, "cached": 15}
    assert (row["cost"], summary["cost"]) == (0.75, 1.5)
    assert row["seconds"] > 0


def test_each_sample_gets_its_own_seed_also_inside_another_agent(server):
    def seeds(seed):
        inner, sent = agent_of(server, seed=seed), defaultdict(int)

        def answer(request):
            sent[request["seed"]] += 1
            return play_well(request)

        async def outer(messages):
            return await inner(messages)

        server.answer, outer.aclose = answer, inner.aclose
        evaluate([CORRIDOR] * 2, outer, samples=4)
        return sent

    sent = seeds(1)
    assert (list(sent.values()), sent[1]) == ([6] * 4, 6)
    assert max(sent) < 2**31
    assert sent == seeds(1)
    assert sent.keys().isdisjoint(seeds(2))
