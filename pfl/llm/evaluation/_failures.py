"""Whose failure is it? Servers share no codes for that, so it is told from their words."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from pfl.llm.text._completions import Reply

_PASSING_STATUSES = (200, 408, 409, 425, 429)
_NOT_ABOUT_THE_REQUEST = (401, 402, 404, 429)
_FAILED_FINISHES = ("error", "abort", "aborted", "insufficient_system_resource")

_MALFORMED = (  # Groq; Ollama; llama.cpp; Gemini behind a router
    r"tool_use_failed|output_parse_failed|json_validate_failed|error parsing tool call"
    r"|failed to parse input at pos|malformed_function_call"
)
_CUT_OFF = r"could not finish the [\w ]{1,20} because max_tokens"  # Azure and OpenAI
_FILTERED = (  # Azure; OpenAI; Gemini; Alibaba; DeepSeek
    r"content_filter|content_policy_violation|prohibited_content|data_inspection_failed"
    r"|content exists risk"
)
_CACHE_FULL = r"context size has been exceeded"  # llama.cpp's, which parallel requests share
_SURE_OVERFLOW = r"exceed_context_size|maximum context length|exceeds the (available )?context"
_OVERFLOW = (
    r"context[ _](length|size|window|limit)|maximum (model|prompt) length|max_model_len"
    r"|(prompt|input) is too long|exceeds the maximum (number of tokens|allowed length)"
    r"|`max_new_tokens` must be|max_tokens must be at least 1, got -"
)
_LIMIT_TOO_LARGE = r"max_(completion_)?tokens\W{0,3} is too large"
_LIMIT_COUNTS = r"max_(completion_|new_)?tokens|output tokens|(in|for) the completion"
_CONTEXT_SIZE = r"context length (?:is|of) (\d{1,9})"
_PROMPT_SIZE = r"(\d{1,9}) (?:input tokens|in the messages|tokens from the input)"


class Failure(Exception):
    """What a server said in place of a reply, under any status: some send errors with a 200."""

    def __init__(
        self, status: int, body: Any, headers: Mapping[str, str], *, foreign: bool = False
    ) -> None:
        """`foreign` means a 200 that may come from something that is no chat server."""
        if isinstance(body, list) and body and isinstance(body[0], dict):
            body = body[0].get("error", body)  # Gemini puts it in a list.
        self.status, self.body, self.headers, self.foreign = status, body, headers, foreign

    def says(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, str(self.body), re.IGNORECASE)

    @property
    def message(self) -> object:
        fields = self.body if isinstance(self.body, dict) else {}
        return fields.get("message") or fields.get("detail") or self.body

    @property
    def reply(self) -> Reply | None:
        """The invalid reply that it stands for, if the model wrote one."""
        if self.status in _NOT_ABOUT_THE_REQUEST:
            return None
        if self.says(_MALFORMED):
            written = self.body.get("failed_generation") if isinstance(self.body, dict) else None
            return Reply(str(written or ""), finish_reason="malformed_function_call")
        if self.says(_CUT_OFF):
            return Reply(finish_reason="length")
        if self.status < 500 and self.says(_FILTERED):
            return Reply(finish_reason="content_filter")
        return None

    @property
    def is_overflow(self) -> bool:
        if self.status in (*_NOT_ABOUT_THE_REQUEST, 403) or self.says(_CACHE_FULL):
            return False
        # A server that is out of memory speaks of its context too.
        unsure = self.status < 500 and (self.says(_OVERFLOW) or self.says(_LIMIT_TOO_LARGE))
        return bool(unsure or self.says(_SURE_OVERFLOW))

    def blames_reply_limit(self, limit_is_set: bool) -> bool:
        """Whether this overflow would pass under a lower limit on the reply's length."""
        context, prompt = self.says(_CONTEXT_SIZE), self.says(_PROMPT_SIZE)
        if context and prompt and int(prompt[1]) >= int(context[1]):
            return False
        return bool(self.says(_LIMIT_TOO_LARGE) or (limit_is_set and self.says(_LIMIT_COUNTS)))

    @property
    def is_out_of_credit(self) -> bool:
        return self.status == 402 or bool(self.says("insufficient_quota"))

    @property
    def may_pass(self) -> bool:
        passing = self.status >= 500 or self.status in _PASSING_STATUSES or self.says(_CACHE_FULL)
        return bool(passing) and not self.is_out_of_credit

    @property
    def asked_pause(self) -> float | None:
        """In seconds."""
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            if self.headers.get(name, "").replace(".", "", 1).isdecimal():
                return float(self.headers[name]) * unit
        with suppress(ValueError, OverflowError):
            until = parsedate_to_datetime(self.headers.get("retry-after", ""))
            return max(0, until.timestamp() - time.time())
        delay = self.says(r"retryDelay\W{1,8}(\d{1,9}(\.\d{1,9})?)s")  # Gemini's
        return float(delay[1]) if delay else None


def error_in(body: Any) -> object:
    """The error that came with a 200, if any."""
    with suppress(AttributeError, LookupError, TypeError):
        if error := body.get("error") or (body.get("object") == "error" and body):
            return error
        choice = body["choices"][0]
        finishes = {name: word for name, word in choice.items() if name.endswith("finish_reason")}
        failed = str(choice.get("finish_reason")).lower() in _FAILED_FINISHES
        return choice.get("error") or (failed and finishes)
    return None
