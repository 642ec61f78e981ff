import asyncio

import pytest

from pfl.llm import OpenAIAgent
from tests.llm.server import completion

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
