"""Reading moves out of a model's words, and writing words that read back.

A change in what is read changes scores, and so needs a new version of the evaluation's format.
"""

import re
from collections.abc import Iterator, Sequence

from pfl.core import checks
from pfl.core.model.grid import ACTION_NAMES

REPLY_FORMATS = {
    "backticks": "```{}```",
    "answer": "<answer>{}</answer>",
    "word": "{}",
    "tool": 'move("{}")',
}

Marks = Iterator[tuple[int, str]]  # (where a marked answer ends, what it holds)

_ACTION_OF_WORD = {name.lower(): action for action, name in enumerate(ACTION_NAMES)}
_MOST_ANSWERS = 100  # Earlier ones are not looked into.


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE | re.ASCII | re.MULTILINE)


# Markers are found one by one and paired in Python, and repeats never give back: a pattern such
# as "<a>.*?</a>" takes quadratic time on a reply full of unclosed tags.
_THINK_TAG = _pattern(  # In square brackets, all but Mistral's word are mere headings.
    r"(?:[<◁]|\[(?=/?think\]))(/?)"
    r"((?:\w++:)?think(?:ing)?|thoughts?|reasoning|scratchpad)[>\]▷]"
)
_NAME = r"(?:action|move|direction|answer|choice)s?"
_ANSWER_TAG = _pattern(rf"[<\[](/?)((?:(?:final|next)[ _-]?)?{_NAME})[>\]]")
_FENCE = _pattern(r"`{3,}")
_LANGUAGE_TAG = _pattern(r"[\w+#-]{1,20}")
_SEPARATOR = re.compile(r"[\s,;|]+")

_WORD = r"(?:left|down|right|up)(?![a-z])"
_MOVES = rf"{_WORD}(?:[ \t,;|]++{_WORD})*+"
_TRIM = r"""[*_`"'.! \t\r]*+"""
_FIELDS = [  # Like a block, these are an answer whatever they hold.
    _pattern(r"\\boxed\{(?:\\[a-z]++\{)?([^{}]*+)\}"),
    _pattern(rf"""[{{,]\s*+["']{_NAME}["']\s*+:\s*+("[^"]*+"|'[^']*+'|\[[^\[\]]*+\])"""),
    _pattern(r"<\|begin_of_box\|>([^<]*+)<\|end_of_box\|>"),
    _pattern(r"""\bmove\((?:\w++=)?(["'\[][^()]*+)\)"""),
]
_LABELLED = _pattern(
    rf"(?:^|(?<=[.!?] ))[*_#> \t]*+(?:(?:my|the|final|next|best|chosen) ){{0,3}}{_NAME}(?: is)?"
    rf"[*_]*+:\s*+{_TRIM}({_MOVES}){_TRIM}$"
)
_LINE_OF_MOVES = _pattern(rf"""[ \t]*+(?:#++ )?[*_`"']*+([a-z][a-z \t,;|]*+){_TRIM}""")
_CLOSING_EMPHASIS = _pattern(rf"(.*?)(\*\*|`)({_MOVES})[.!]?\2[.!]?\Z")
_DOUBT = _pattern(r"\*\*|`|n['’]t\b|\b(?:not|cannot|never|avoid\w*|or|if|than|instead of|maybe)\b")
_QUOTES = str.maketrans("\"'[]", "    ")


def parse_action(text: str | None) -> int | None:
    """Return the move in a reply (0 Left, 1 Down, 2 Right, 3 Up), or None if it names none.

    The move is the last marked answer: a triple-backtick block, a tag such as ``<answer>`` or
    ``<action>``, a JSON field, a box, a line such as ``Action: Up``, or the word alone on the last
    line. Thoughts are ignored, and nothing is guessed from prose.

    >>> parse_action("Left is a hole, so ```down```"), parse_action("Left is a hole.\\n**Down**")
    (1, 1)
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
    if not isinstance(text, str | None):
        raise ValueError(f"a reply must be text or None, got {type(text).__name__}")
    return answers_in(text or "", checks.integer("limit", limit))[-1]


def answers_in(text: str, limit: int) -> list[list[int]]:
    """The moves of each answer in turn, `[]` where there are none to read. The last one counts."""
    return [_moves(_answers(held)[-1], limit) for held in _answers(without_thoughts(text))]


def format_reply(actions: Sequence[int], reply_format: str) -> str:
    """Write moves the way the system prompt asks for them."""
    return REPLY_FORMATS[reply_format].format(", ".join(ACTION_NAMES[a] for a in actions))


def without_thoughts(text: str) -> str:
    spoken: list[str] = []
    position, open_tag = 0, None
    for tag in _THINK_TAG.finditer(text):
        closes, name = tag[1], tag[2].lower()
        if open_tag not in (None, name):
            continue
        if open_tag is None and closes:
            spoken.clear()  # Some chat templates open the thought for the model.
        elif open_tag is None:
            spoken.append(text[position : tag.start()])
        position, open_tag = tag.end(), None if closes else name
    if open_tag is None:
        spoken.append(text[position:])
    return "\n".join(spoken)


def _moves(answer: str, limit: int) -> list[int]:
    words = _SEPARATOR.split(answer.strip().removesuffix(".").rstrip().lower(), maxsplit=limit)
    if len(words) > limit or not all(word in _ACTION_OF_WORD for word in words):
        return []
    return [_ACTION_OF_WORD[word] for word in words]


def _answers(text: str) -> list[str]:
    """What each marked answer holds, in order, or else all the text."""
    text = text.strip()
    found = (match for pattern in (*_FIELDS, _LABELLED) for match in pattern.finditer(text))
    marks = [(match.end(), match[1].translate(_QUOTES)) for match in found]
    marks += [*_blocks(text), *_tags(text), *_last_lines(text)]
    # Emphasis within a sentence is the weakest mark: after an answer, it is usually explanation.
    return [held for _, held in sorted(marks or _emphasis(text))[-_MOST_ANSWERS:]] or [text]


def _blocks(text: str) -> Marks:
    fences = _FENCE.finditer(text)
    for opening, closing in zip(fences, fences, strict=False):
        content = text[opening.end() : closing.start()]
        first_line, _, rest = content.partition("\n")
        tag = first_line.strip().lower()
        is_language = _LANGUAGE_TAG.fullmatch(tag) and tag not in _ACTION_OF_WORD
        yield closing.end(), rest if is_language else content


def _tags(text: str) -> Marks:
    opened_at: dict[str, int] = {}
    for tag in _ANSWER_TAG.finditer(text):
        closes, name = tag[1], tag[2].lower()
        if not closes:
            opened_at[name] = tag.end()
        elif name in opened_at:
            yield tag.end(), text[opened_at.pop(name) : tag.start()]


def _last_lines(text: str) -> Marks:
    """The closing lines that hold nothing but moves, as one answer: they are a plan or a list."""
    lines = []
    for line in filter(None, (line.rstrip(",;| \t\r") for line in reversed(text.split("\n")))):
        match = _LINE_OF_MOVES.fullmatch(line)
        if not match or "```" in line or not _moves(match[1], len(line)):
            break
        lines.append(match[1])
    if lines:
        yield len(text), " ".join(reversed(lines))


def _emphasis(text: str) -> Marks:
    """A move in bold or in backticks that closes the reply, in a sentence that voices no doubt."""
    sentence = re.split(r"(?<=[.!?])\s|\n", text[-300:])[-1]
    match = _CLOSING_EMPHASIS.match(sentence)
    if match and not _DOUBT.search(re.split(r"\b(?:so|therefore)\b", match[1])[-1]):
        yield len(text), match[3]
