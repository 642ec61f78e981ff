"""An episode as the very tokens that the model read and wrote."""

from dataclasses import dataclass, field
from itertools import pairwise

from pfl.llm.training._packing import Tokens


@dataclass
class Transcript:
    """Turns share a passage for as long as each prompt continues what came before.

    A new one starts where it does not: where a template drops an earlier thought or moves the
    system prompt, a reply is tokenized otherwise than it was drawn, or a history window slides.

    Attributes:
        tokens: All passages, end to end.
        own: For each token, whether it is one of the model's to be trained on.
    """

    tokens: Tokens = ()
    own: list[bool] = field(default_factory=list)
    first_reply: int = 0
    _starts: list[int] = field(default_factory=lambda: [0])

    def add_turn(self, prompt: Tokens, reply: Tokens, trained: bool = True) -> None:
        known = self.tokens[self._starts[-1] :]
        if prompt[: len(known)] != known:
            known = ()
            self._starts.append(len(self.tokens))
        self.first_reply = self.first_reply or len(prompt)
        self.tokens += prompt[len(known) :] + reply
        self.own += [False] * (len(prompt) - len(known)) + [trained] * len(reply)

    def passages(self) -> list[range]:
        return [range(start, stop) for start, stop in pairwise([*self._starts, len(self.tokens)])]
