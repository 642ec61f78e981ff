"""An agent behind an OpenAI-compatible server."""

import asyncio
import json
import os
import random
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, NoReturn, Self
from urllib.parse import parse_qsl, urlsplit

from pfl._io.extras import require
from pfl.core import checks
from pfl.llm._limits import MAX_RETRIES
from pfl.llm.text._conversation import Message, Reply
from pfl.llm.text._episode import AgentUnavailableError, ContextOverflowError

if TYPE_CHECKING:
    from tenacity import RetryCallState

_CONNECT_TIMEOUT, _LONGEST_PAUSE = 10.0, 60.0
_RETRIES_WHILE_UNREACHED = 2
_PASSING_STATUSES = (408, 409, 425, 429)
_ADVICE = {
    401: "check the key in ${key_env}",
    403: "check the key in ${key_env}, and that it may use this model",
    404: "check the model's name, and the base URL, which usually ends in /v1",
}
_FAILED_FINISHES = ("error", "abort", "aborted", "insufficient_system_resource")
_SECRET = re.compile("key|token|sig|code|secret", re.IGNORECASE)  # names in a query
_NO_CREDIT = "insufficient_quota"
# Servers share no code for this, so it is told from their words.
_OVERFLOW = re.compile(
    r"context[ _](length|size|window|limit)|maximum (model|prompt) length|max_model_len"
    r"|(prompt|input) is too long|exceeds the maximum (number of tokens|allowed length)"
    r"|`max_new_tokens` must be|max_tokens must be at least 1, got -",
    re.IGNORECASE,
)


class _Failure(Exception):
    """What a server said in place of a reply, under any status: some send errors with a 200."""

    in_completion = True  # Otherwise a 200 may come from something that is no chat server.

    def __init__(self, status: int, body: object, headers: Mapping[str, str]) -> None:
        self.status, self.body, self.headers = status, body, headers

    def mentions(self, words: str) -> bool:
        return words in str(self.body)


class OpenAIAgent:
    """Asks a chat-completions server for each reply, with time-outs and retries.

    Args:
        base_url: Such as ``http://127.0.0.1:8000/v1``.
        model: The model's name on that server.
        sampling: Sent with each request, such as ``{"temperature": 0.7, "max_tokens": 256}``.
        timeout: Seconds that one request may take.
        retries: Further tries after a time-out, a lost connection, a 429, a 5xx, a generation that
            failed or a body that is no chat completion.
        backoff: Seconds before the first retry. It doubles each time, unless the server sends
            ``Retry-After`` or ``retry-after-ms``.
        api_key_env: The environment variable that holds the key, if the server needs one.
    """

    def __init__(
        self,
        base_url: str,
        model: str,
        *,
        sampling: Mapping[str, Any] | None = None,
        timeout: float = 120.0,
        retries: int = 6,
        backoff: float = 0.5,
        api_key_env: str = "OPENAI_API_KEY",
    ) -> None:
        require("llm", "openai", "tenacity")
        import openai

        self._openai = openai
        self._shown_url = _without_secrets(base_url)
        if checks.number("timeout", timeout) <= 0:
            checks.refuse("timeout", timeout, "a positive number of seconds")
        if checks.number("backoff", backoff) < 0:
            checks.refuse("backoff", backoff, "zero or more seconds")
        self.model = model
        self.sampling = dict(sampling or {})
        if reserved := {"model", "messages", "stream"} & self.sampling.keys():
            raise ValueError(f"sampling cannot set {min(reserved)!r}")
        self._base_url, _, query = base_url.partition("?")
        self._query = dict(parse_qsl(query, keep_blank_values=True))
        self._length_field = "max_tokens"
        self._timeout, self._backoff = timeout, backoff
        self._retries = checks.integer("retries", retries, 0, MAX_RETRIES)
        self._key_env = api_key_env
        self._key = os.environ.get(api_key_env, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ValueError(f"${api_key_env} holds characters that no key has; set it again")
        self._client: Any = None
        self._answered = False
        self._requests = 0
        self._jitter = random.Random()

    @property
    def settings(self) -> dict[str, Any]:
        """What decides the replies. An evaluation records it, and resumes only if it matches."""
        return {"model": self.model, "sampling": self.sampling}

    async def __call__(
        self, messages: list[Message], tools: Sequence[Mapping[str, Any]] = ()
    ) -> Reply:
        import tenacity

        retrying = tenacity.AsyncRetrying(  # One per call: it keeps state, and calls overlap.
            retry=tenacity.retry_if_exception(self._may_pass),
            stop=self._tried_enough,
            wait=self._pause,
            retry_error_callback=self._give_up,
        )
        try:
            reply: Reply = await retrying(self._ask, messages, tools)
        except _Failure as failure:
            raise self._rejection(failure) from None
        self._answered = True
        return reply

    async def aclose(self) -> None:
        """Close the connections. The agent can be used again, in another event loop too."""
        client, self._client = self._client, None
        if client is not None:
            await client.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def _ask(self, messages: list[Message], tools: Sequence[Mapping[str, Any]]) -> Reply:
        fields = ({"tools": list(tools)} if tools else {}) | self.sampling
        if "max_tokens" in fields:
            fields.setdefault(self._length_field, fields.pop("max_tokens"))
        try:
            return await self._request(messages, fields)
        except _Failure as failure:
            if failure.status not in (*_ADVICE, 429) and _OVERFLOW.search(str(failure.body)):
                raise ContextOverflowError(self._describe(failure)) from None
            if failure.status == 400 and failure.mentions("content_filter"):
                return Reply(finish_reason="content_filter")
            other_name = failure.status == 400 and failure.mentions("max_completion_tokens")
            if other_name and "max_tokens" in fields:
                self._length_field = "max_completion_tokens"
                return await self._ask(messages, tools)
            raise

    async def _request(self, messages: list[Message], fields: Mapping[str, Any]) -> Reply:
        if self._client is None:
            self._client = self._openai.AsyncOpenAI(
                base_url=self._base_url,
                default_query=self._query,
                api_key=self._key or "none",
                max_retries=0,
                timeout=self._openai.Timeout(None, connect=_CONNECT_TIMEOUT),
            )
        self._requests += 1
        try:
            # The client's own time-out is per read, so a server that trickles would never trip it.
            async with asyncio.timeout(self._timeout):
                response = await self._client.chat.completions.with_raw_response.create(
                    model=self.model, messages=messages, extra_body=fields
                )
        except self._openai.APIStatusError as error:
            raise _Failure(error.status_code, error.body, error.response.headers) from None
        body = json.loads(response.content)
        if failed := _failure_in(body):
            failure = _Failure(200, failed, response.headers)
            failure.in_completion = "choices" in body
            raise failure
        return Reply.from_completion(body)

    def _may_pass(self, error: BaseException) -> bool:
        if isinstance(error, _Failure):
            passing = error.status >= 500 or error.status in (200, *_PASSING_STATUSES)
            return passing and not error.mentions(_NO_CREDIT)
        return isinstance(error, self._openai.APIError | TimeoutError | ValueError)

    def _never_reached(self, error: BaseException) -> bool:
        return not self._answered and isinstance(error, self._openai.APIConnectionError)

    def _tried_enough(self, tries: "RetryCallState") -> bool:
        if self._never_reached(_last_error(tries)):
            return tries.attempt_number > min(self._retries, _RETRIES_WHILE_UNREACHED)
        return tries.attempt_number > self._retries

    def _give_up(self, tries: "RetryCallState") -> NoReturn:
        error = _last_error(tries)
        cause = self._describe(error)
        foreign = isinstance(error, ValueError) or not getattr(error, "in_completion", True)
        if self._never_reached(error):
            advice = "check the base URL, and that the server is running"
        elif foreign and not self._answered:
            advice = "check the base URL, which usually ends in /v1"
        else:
            raise RuntimeError(f"{cause} (tried {tries.attempt_number} times)")
        raise AgentUnavailableError(f"{cause}; {advice}")

    def _rejection(self, failure: _Failure) -> RuntimeError:
        if failure.status == 402 or failure.mentions(_NO_CREDIT):
            advice = "add credit to the account, and run again to resume"
        elif failure.status in _ADVICE:
            advice = _ADVICE[failure.status].format(key_env=self._key_env)
        elif self._answered:  # Then it is about one conversation.
            return RuntimeError(self._describe(failure))
        else:
            advice = "check the model's name and the sampling options"
        return AgentUnavailableError(f"{self._describe(failure)}; {advice}")

    def _describe(self, error: Any) -> str:
        url = self._shown_url
        if isinstance(error, TimeoutError):
            return f"{url} gave no reply in {self._timeout:g} s"
        if isinstance(error, self._openai.APIConnectionError):
            return f"cannot reach {url} ({self._quote(str(error.__cause__ or '') or error)})"
        if not isinstance(error, _Failure):
            return f"{url} sent something other than a chat completion"
        said = error.body
        if isinstance(said, dict):
            said = said.get("message") or said.get("detail") or said
        if not error.in_completion:
            return f"{url} sent something other than a chat completion: {self._quote(said)}"
        return f"{url} answered {error.status} for model {self.model!r}: {self._quote(said)}"

    def _quote(self, said: object) -> str:
        """One short line without the key, which servers repeat when they refuse it."""
        text = str(said)
        secrets = (value for name, value in self._query.items() if _SECRET.search(name))
        for secret in filter(None, (self._key, *secrets)):
            text = text.replace(secret, "[key]")
        return " ".join(text.split())[:300]

    def _pause(self, tries: "RetryCallState") -> float:
        import tenacity

        error = _last_error(tries)
        doubling = tenacity.wait_exponential(self._backoff, max=self._backoff * 2**20)
        pause = doubling(tries) * self._jitter.uniform(0.75, 1.25)
        asked = _asked_pause(error.headers) if isinstance(error, _Failure) else None
        return min(pause if asked is None else asked, _LONGEST_PAUSE)


def _last_error(tries: "RetryCallState") -> Any:
    return tries.outcome and tries.outcome.exception()


def _asked_pause(headers: Mapping[str, str]) -> float | None:
    for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if headers.get(name, "").replace(".", "", 1).isdecimal():
            return float(headers[name]) * seconds
    with suppress(ValueError, OverflowError):
        return max(
            0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time()
        )
    return None


def _failure_in(body: Any) -> object:
    """The error that came with a 200, if any."""
    with suppress(AttributeError, LookupError, TypeError):
        if error := body.get("error") or (body.get("object") == "error" and body):
            return error
        choice = body["choices"][0]
        finish = str(choice.get("finish_reason")).lower()
        return choice.get("error") or (finish in _FAILED_FINISHES and f"finish_reason {finish}")
    return None


def _without_secrets(base_url: str) -> str:
    """Check a URL, and drop the parts where people put passwords and keys."""
    try:
        parts = urlsplit(base_url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("base_url must look like http://127.0.0.1:8000/v1")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
