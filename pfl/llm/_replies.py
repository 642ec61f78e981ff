"""Reading moves out of a model's reply, and writing replies that read back."""

import re
from collections.abc import Sequence

from pfl.core.grid import ACTION_NAMES

REPLY_FORMATS = {"backticks": "```{}```", "answer": "<answer>{}</answer>", "word": "{}"}

_ACTION_OF_WORD = {name.lower(): action for action, name in enumerate(ACTION_NAMES)}

# Markers are found one by one and paired in Python: a pattern such as "<a>.*?</a>" takes
# quadratic time on a reply full of unclosed tags.
_THINK_TAG = re.compile(r"<(/?)think>", re.IGNORECASE | re.ASCII)
_ANSWER_TAG = re.compile(r"<(/?)answer>", re.IGNORECASE | re.ASCII)
_FENCE = re.compile(r"`{3,}")
_LANGUAGE_TAG = re.compile(r"[\w+#-]{1,20}", re.ASCII)
_SEPARATOR = re.compile(r"[\s,;|]+")


def parse_action(text: str | None) -> int | None:
    """Return the move in a reply (0 Left, 1 Down, 2 Right, 3 Up), or None if it names none.

    The move is the content of the last triple-backtick block or ``<answer>`` tag, or else the
    whole reply. ``<think>`` text is ignored, and nothing is guessed from prose.

    >>> parse_action("Left is a hole, so ```down```")
    1
    >>> parse_action("I would go down") is None
    True
    """
    actions = parse_actions(text, limit=1)
    return actions[0] if actions else None


def parse_actions(text: str | None, limit: int) -> list[int]:
    """Return the moves in a reply, or ``[]`` unless it holds from one to ``limit`` of them.

    Commas, semicolons, bars or white space separate the moves.

    >>> parse_actions("<answer>Up, Up, Left</answer>", limit=3)
    [3, 3, 0]
    """
    if text is None:
        return []
    if not isinstance(text, str):
        raise ValueError(f"a reply must be text or None, got {type(text).__name__}")
    # Twice, for a block inside a tag or a tag inside a block.
    answer = _last_marked(_last_marked(_without_thoughts(text)))
    words = _SEPARATOR.split(answer.strip().removesuffix(".").rstrip().lower(), maxsplit=limit)
    if len(words) > limit or not all(word in _ACTION_OF_WORD for word in words):
        return []
    return [_ACTION_OF_WORD[word] for word in words]


def format_reply(actions: Sequence[int], reply_format: str) -> str:
    """Write moves the way the system prompt asks for them."""
    return REPLY_FORMATS[reply_format].format(", ".join(ACTION_NAMES[a] for a in actions))


def _without_thoughts(text: str) -> str:
    spoken: list[str] = []
    position, thinking = 0, False
    for tag in _THINK_TAG.finditer(text):
        closes = bool(tag[1])
        if not thinking and closes:
            spoken.clear()  # Some chat templates open the thought for the model.
        elif not thinking:
            spoken.append(text[position : tag.start()])
        position, thinking = tag.end(), not closes
    if not thinking:
        spoken.append(text[position:])
    return " ".join(spoken)


def _last_marked(text: str) -> str:
    """The content of whichever block or tag closes last, or all the text if none does."""
    end, content = max(_last_block(text), _last_answer(text))
    return content if end else text


def _last_block(text: str) -> tuple[int, str]:
    last = None
    fences = _FENCE.finditer(text)
    for pair in zip(fences, fences, strict=False):
        last = pair
    if last is None:
        return 0, ""
    opening, closing = last
    content = text[opening.end() : closing.start()]
    first_line, _, rest = content.partition("\n")
    tag = first_line.strip().lower()
    is_language = _LANGUAGE_TAG.fullmatch(tag) and tag not in _ACTION_OF_WORD
    return closing.end(), rest if is_language else content


def _last_answer(text: str) -> tuple[int, str]:
    opened_at, span, end = None, slice(0), 0
    for tag in _ANSWER_TAG.finditer(text):
        if not tag[1]:
            opened_at = tag.end()
        elif opened_at is not None:
            opened_at, span, end = None, slice(opened_at, tag.start()), tag.end()
    return end, text[span]
