"""What a reply asks for, and the record of what it did."""

from dataclasses import dataclass, field

from pfl.llm._limits import MAX_REPLY_LENGTH
from pfl.llm.text._completions import Reply
from pfl.llm.text._conversation import move_calls
from pfl.llm.text._replies import answers_in


@dataclass(frozen=True)
class Turn:
    """What one reply did. `finish_reason` to `cost` are those of its `Reply`.

    Attributes:
        actions: The moves made, 0 to 3. Empty after an invalid reply.
        regrets: For each move, the best Q* of its state minus its own.
        reward: What the turn paid, format penalty included.
        grid: The lake afterwards.
        fault: Why the reply was invalid: "unreadable", "cut_off", "filtered" or "refused".
        several_answers: Whether it held different answers, of which only the last counted.
        ending: How the attempt ended, if it did on this turn.
    """

    actions: list[int]
    regrets: list[float]
    reward: float
    grid: str
    fault: str | None = None
    several_answers: bool = False
    finish_reason: str | None = None
    usage: dict[str, int] = field(default_factory=dict)
    reasoning: str | None = None
    refusal: str | None = None
    cost: float | None = None
    ending: str | None = None


def read_reply(reply: Reply, limit: int) -> tuple[list[int], str | None, bool]:
    """The moves to make, the fault if there are none, and whether it held different answers."""
    if len(reply) > MAX_REPLY_LENGTH or reply.fault:
        return [], reply.fault or "unreadable", False
    answers = answers_in(reply, limit)
    answers += [answers_in(arguments, limit)[-1] for arguments in move_calls(reply)]
    fault = None if answers[-1] else "unreadable"
    return answers[-1], fault, len({tuple(moves) for moves in answers if moves}) > 1


def storable(text: str) -> str:
    """A lone surrogate could be neither sent back to the model nor saved."""
    return text[:MAX_REPLY_LENGTH].encode(errors="replace").decode()
