"""An agent behind an OpenAI-compatible server."""

import asyncio
import os
import random
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Self
from urllib.parse import urlsplit

from pfl._io.extras import require
from pfl.core import checks
from pfl.llm._episode import AgentUnavailableError
from pfl.llm._text_lake import Message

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


class OpenAIAgent:
    """Asks a chat-completions server for each reply, with time-outs and retries.

    Args:
        base_url: Such as ``http://127.0.0.1:8000/v1``.
        model: The model's name on that server.
        sampling: Sent with each request, such as ``{"temperature": 0.7, "max_tokens": 256}``.
        timeout: Seconds that one request may take.
        retries: Further tries after a time-out, a lost connection, a 429, a 5xx or a body that
            is no chat completion.
        backoff: Seconds before the first retry. It doubles each time, unless the server sends
            ``Retry-After``.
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
        self._base_url = base_url
        self._timeout, self._backoff = timeout, backoff
        self._retries = checks.integer("retries", retries)
        self._key_env = api_key_env
        self._key = os.environ.get(api_key_env, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ValueError(f"${api_key_env} holds characters that no key has; set it again")
        self._client: Any = None
        self._answered = False
        self._jitter = random.Random()

    @property
    def settings(self) -> dict[str, Any]:
        """What decides the replies. An evaluation records it, and resumes only if it matches."""
        return {"model": self.model, "sampling": self.sampling}

    async def __call__(self, messages: list[Message]) -> str:
        import tenacity

        retrying = tenacity.AsyncRetrying(  # One per call: it keeps state, and calls overlap.
            retry=tenacity.retry_if_exception(self._may_pass),
            stop=self._tried_enough,
            wait=self._pause,
            retry_error_callback=self._give_up,
        )
        try:
            reply: str = await retrying(self._request, messages)
        except self._openai.APIStatusError as error:
            raise self._rejection(error) from None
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

    async def _request(self, messages: list[Message]) -> str:
        if self._client is None:
            self._client = self._openai.AsyncOpenAI(
                base_url=self._base_url,
                api_key=self._key or "none",
                max_retries=0,
                timeout=self._openai.Timeout(None, connect=_CONNECT_TIMEOUT),
            )
        # The client's own time-out is per read, so a server that trickles would never trip it.
        async with asyncio.timeout(self._timeout):
            completion = await self._client.chat.completions.create(
                model=self.model, messages=messages, extra_body=self.sampling
            )
        return reply_text(completion)

    def _may_pass(self, error: BaseException) -> bool:
        if isinstance(error, self._openai.APIStatusError):
            return error.status_code >= 500 or error.status_code in _PASSING_STATUSES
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
        if self._never_reached(error):
            advice = "check the base URL, and that the server is running"
        elif isinstance(error, ValueError) and not self._answered:
            advice = "check the base URL, which usually ends in /v1"
        else:
            raise RuntimeError(f"{cause} (tried {tries.attempt_number} times)")
        raise AgentUnavailableError(f"{cause}; {advice}")

    def _rejection(self, error: Any) -> RuntimeError:
        # Once the server has answered, a 400 is about one conversation, such as its length.
        if self._answered and error.status_code not in _ADVICE:
            return RuntimeError(self._describe(error))
        advice = _ADVICE.get(error.status_code, "check the model's name and the sampling options")
        advice = advice.format(key_env=self._key_env)
        return AgentUnavailableError(f"{self._describe(error)}; {advice}")

    def _describe(self, error: Any) -> str:
        url = self._shown_url
        if isinstance(error, TimeoutError):
            return f"{url} gave no reply in {self._timeout:g} s"
        if isinstance(error, self._openai.APIConnectionError):
            return f"cannot reach {url} ({self._quote(str(error.__cause__ or '') or error)})"
        if not isinstance(error, self._openai.APIStatusError):
            return f"{url} sent something other than a chat completion"
        said = error.body
        if isinstance(said, dict):
            said = said.get("message") or said.get("detail") or said
        return f"{url} answered {error.status_code} for model {self.model!r}: {self._quote(said)}"

    def _quote(self, said: object) -> str:
        """One short line without the key, which servers repeat when they refuse it."""
        text = str(said).replace(self._key, "[key]") if self._key else str(said)
        return " ".join(text.split())[:300]

    def _pause(self, tries: "RetryCallState") -> float:
        import tenacity

        error = _last_error(tries)
        doubling = tenacity.wait_exponential(self._backoff, max=self._backoff * 2**20)
        pause = doubling(tries) * self._jitter.uniform(0.75, 1.25)
        if isinstance(error, self._openai.APIStatusError):
            asked = error.response.headers.get("retry-after", "")
            if asked.replace(".", "", 1).isdecimal():
                pause = float(asked)
        return min(pause, _LONGEST_PAUSE)


def _last_error(tries: "RetryCallState") -> Any:
    return tries.outcome and tries.outcome.exception()


def reply_text(completion: Any) -> str:
    """The words in a chat completion. Null content is an empty reply."""
    try:
        content = completion.choices[0].message.content
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content)
    except (AttributeError, LookupError, TypeError):
        raise ValueError("not a chat completion") from None
    if not isinstance(content, str | None):
        raise ValueError("not a chat completion")
    return content or ""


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
