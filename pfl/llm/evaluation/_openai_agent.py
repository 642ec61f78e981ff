"""An agent behind an OpenAI-compatible server."""

import asyncio
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import parse_qsl, urlsplit

from pfl._io.extras import require
from pfl.core import checks
from pfl.llm._limits import MAX_RETRIES
from pfl.llm.evaluation._demands import DEMANDS, Request
from pfl.llm.evaluation._failures import Failure, error_in
from pfl.llm.evaluation._seeds import SAMPLE, derived_seed
from pfl.llm.text._completions import Reply
from pfl.llm.text._conversation import Message
from pfl.llm.text._episode import AgentUnavailableError, ContextOverflowError, ReplyLimitError

if TYPE_CHECKING:
    from tenacity import RetryCallState

_CONNECT_TIMEOUT, _LONGEST_PAUSE = 10.0, 60.0
_RETRIES_WHILE_UNREACHED = 2
_ADVICE = {
    401: "check the key in ${key_env}",
    403: "check the key in ${key_env}, and that it may use this model",
    404: "check the model's name, and the base URL, which usually ends in /v1",
}
_SECRET = re.compile("key|token|sig|code|secret", re.IGNORECASE)  # names in a query
_LIMITS, _SEEDS = {"max_tokens", "max_completion_tokens"}, {"seed", "random_seed"}


class OpenAIAgent:
    """Asks a chat-completions server for each reply, with time-outs and retries.

    Args:
        base_url: Such as ``http://127.0.0.1:8000/v1``.
        model: The model's name on that server.
        sampling: Sent with each request, such as ``{"temperature": 0.7, "max_tokens": 256}``.
            In an evaluation, each further sample of a task derives its own ``seed``.
        timeout: Seconds that one request may take.
        retries: Further tries after a time-out, a lost connection, a 429, a 5xx, a generation that
            failed or a body that is no chat completion.
        backoff: Seconds before the first retry. It doubles each time, unless the server asks
            for a pause of its own.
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
        if self.sampling.get("n") not in (1, None):
            raise ValueError("sampling cannot set 'n', as only one reply is read; use samples")
        self._base_url, _, query = base_url.partition("?")
        self._query = dict(parse_qsl(query, keep_blank_values=True))
        self._demands: set[str] = set()
        self._timeout, self._backoff = timeout, backoff
        self._retries = checks.integer("retries", retries, 0, MAX_RETRIES)
        self._key_env = api_key_env
        self._key = os.environ.get(api_key_env, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ValueError(f"${api_key_env} holds characters that no key has; set it again")
        self._client: Any = None
        self._answered = False
        self.requests_sent = 0

    @property
    def settings(self) -> dict[str, Any]:
        """What decides the replies. An evaluation records it, and resumes only if it matches."""
        return {"model": self.model, "sampling": self.sampling}

    def __repr__(self) -> str:
        return f"OpenAIAgent(model={self.model!r}, sampling={self.sampling!r})"

    async def __call__(
        self, messages: list[Message], tools: Sequence[Mapping[str, Any]] = ()
    ) -> Reply:
        import tenacity

        request = {"messages": messages} | ({"tools": list(tools)} if tools else {})
        # Not the client's own retries, which go by the status alone. One per call: calls overlap.
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(self._may_pass),
            stop=self._tried_enough,
            wait=self._pause,
            reraise=True,
        )
        try:
            reply: Reply = await retrying(self._ask, request | self._sampling_now())
        except (Failure, self._openai.APIError, TimeoutError, ValueError) as error:
            cause, tries = self._describe(error), retrying.statistics["attempt_number"]
            if advice := self._advice(error):
                raise AgentUnavailableError(f"{cause}; {advice}") from None
            raise RuntimeError(cause + f" (tried {tries} times)" * self._may_pass(error)) from None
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

    def _sampling_now(self) -> dict[str, Any]:
        """A negative seed asks llama.cpp for a random one. Servers take up to 31 bits."""
        sampling = dict(self.sampling)
        for name in _SEEDS & sampling.keys():
            if SAMPLE.get() and isinstance(sampling[name], int) and sampling[name] >= 0:
                sampling[name] = derived_seed(sampling[name], SAMPLE.get()) % 2**31
        return sampling

    async def _ask(self, request: Request) -> Reply:
        for word in self._demands:
            request = DEMANDS[word](request)
        try:
            return await self._request(request)
        except Failure as failure:
            if (reply := failure.reply) is not None:
                return reply
            if failure.is_overflow:
                cause = self._describe(failure)
                if failure.blames_reply_limit(any(map(request.get, _LIMITS))):
                    advice = "lower --max-tokens (max_tokens in sampling), and run again"
                    raise ReplyLimitError(f"{cause}; {advice}") from None
                raise ContextOverflowError(cause) from None
            for word, meet in DEMANDS.items():
                if failure.status == 400 and failure.says(word) and meet(request) != request:
                    self._demands.add(word)
                    return await self._ask(request)
            raise

    async def _request(self, request: Request) -> Reply:
        if self._client is None:
            self._client = self._openai.AsyncOpenAI(
                base_url=self._base_url,
                default_query=self._query,
                api_key=self._key or "none",
                max_retries=0,
                timeout=self._openai.Timeout(None, connect=_CONNECT_TIMEOUT),
            )
        self.requests_sent += 1
        try:
            # The client's own time-out is per read, so a server that trickles would never trip it.
            async with asyncio.timeout(self._timeout):
                response = await self._client.chat.completions.with_raw_response.create(
                    model=self.model, messages=[], extra_body=request
                )
        except self._openai.APIStatusError as error:
            raise Failure(error.status_code, error.body, error.response.headers) from None
        body = json.loads(response.content)
        if failed := error_in(body):
            raise Failure(200, failed, response.headers, foreign="choices" not in body)
        return Reply.from_completion(body)

    def _may_pass(self, error: BaseException) -> bool:
        if isinstance(error, Failure):
            return error.may_pass
        return isinstance(error, self._openai.APIError | TimeoutError | ValueError)

    def _never_reached(self, error: object) -> bool:
        return not self._answered and isinstance(error, self._openai.APIConnectionError)

    def _tried_enough(self, tries: "RetryCallState") -> bool:
        unreached = self._never_reached(tries.outcome and tries.outcome.exception())
        most = min(self._retries, _RETRIES_WHILE_UNREACHED) if unreached else self._retries
        return tries.attempt_number > most

    def _pause(self, tries: "RetryCallState") -> float:
        import tenacity

        error = tries.outcome and tries.outcome.exception()
        if isinstance(error, Failure) and (asked := error.asked_pause) is not None:
            return min(asked, _LONGEST_PAUSE)
        doubling = tenacity.wait_exponential(self._backoff, max=_LONGEST_PAUSE)
        return min((doubling + tenacity.wait_random(0, self._backoff / 4))(tries), _LONGEST_PAUSE)

    def _advice(self, error: BaseException) -> str | None:
        """What to mend, if the error would end every other episode too."""
        failure = error if isinstance(error, Failure) else None
        if failure and failure.is_out_of_credit:
            return "add credit to the account, and run again to resume"
        if failure and failure.status in _ADVICE:
            return _ADVICE[failure.status].format(key_env=self._key_env)
        if self._answered:
            return None
        if self._never_reached(error):
            return "check the base URL, and that the server is running"
        if isinstance(error, ValueError) or (failure and failure.foreign):
            return "check the base URL, which usually ends in /v1"
        return None if self._may_pass(error) else "check the model's name and the sampling options"

    def _describe(self, error: Any) -> str:
        url = self._shown_url
        if isinstance(error, TimeoutError):
            return f"{url} gave no reply in {self._timeout:g} s"
        if isinstance(error, self._openai.APIConnectionError):
            return f"cannot reach {url} ({self._quote(str(error.__cause__ or '') or error)})"
        if not isinstance(error, Failure):
            return f"{url} sent something other than a chat completion"
        said = self._quote(error.message)
        if error.foreign:
            return f"{url} sent something other than a chat completion: {said}"
        return f"{url} answered {error.status} for model {self.model!r}: {said}"

    def _quote(self, said: object) -> str:
        """One short line without the key, which servers repeat when they refuse it."""
        text = str(said)
        secrets = (value for name, value in self._query.items() if _SECRET.search(name))
        for secret in filter(None, (self._key, *secrets)):
            text = text.replace(secret, "[key]")
        return " ".join(text.split())[:300]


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
