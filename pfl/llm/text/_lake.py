"""The lake as a conversation."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from pfl.core import checks
from pfl.core.env import LakeEnv
from pfl.core.model.grid import GOAL, Array
from pfl.core.model.lake import Lake
from pfl.core.wrapped import core_of, time_limit
from pfl.llm._limits import MAX_REPLY_LENGTH, MAX_TASK_STEPS, MAX_TURNS
from pfl.llm.text import _picture, _prompt
from pfl.llm.text._completions import Reply
from pfl.llm.text._conversation import Conversation, call_of_move, move_calls, move_tool, signed
from pfl.llm.text._conversation import Message as Message
from pfl.llm.text._replies import REPLY_FORMATS, format_reply
from pfl.llm.text._space import AnyText
from pfl.llm.text._turn import Turn, read_reply, storable

_REGRET_NOISE = 1e-9  # Smaller differences in Q* are rounding.


class TextLake(gym.Wrapper[str, Any, Any, Any], RecordConstructorArgs):
    """Any stack of layers, with text in and text out. It also keeps the conversation.

    Send `messages` to a model, and pass its reply to `step`. Infos carry `action_is_valid`,
    `action_is_effective` (the player moved), `regret` (under Q*, summed over the turn's moves, so
    0 after an invalid reply), `won` and `turns_left`.

    >>> import pfl
    >>> env = TextLake(pfl.LakeEnv(fixed_map=["SFH", "HFG"]), max_turns=5)
    >>> print(env.reset(seed=0)[0])
    P  _  O
    O  _  G
    Turns left: 5
    >>> print(env.step("Down is a hole. ```Right```")[0])
    _  P  O
    O  _  G
    Turns left: 4

    Args:
        max_turns: Replies per episode. By default the stack's time limit, or without one, twice
            the width plus twice the height.
        view: "grid", "tight" (a grid in fewer tokens), "coordinates", "both", or "none" to leave
            it to the image.
        image: Adds a picture to each message, and to `info["image"]`, as a PNG data URL.
        system_prompt: Text to use instead of the built one ("" for none), or a function from
            the built one to yours.
        reply_format: The form that the prompt asks for: "backticks", "answer", "word", or
            "tool" for a call of the `move` tool in `tools`. All are always accepted.
        examples: Worked turns to show before the game, up to 4.
        moves_per_turn: The most moves that a reply may hold.
        format_penalty: Subtracted from the reward for an invalid reply.
        history: How many earlier turns `messages` holds. None keeps them all.
        status: Whether a turn shows the turns left, and says that a reply achieved nothing.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        *,
        max_turns: int | None = None,
        view: str = "grid",
        image: bool = False,
        system_prompt: str | Callable[[str], str] | None = None,
        reply_format: str = "backticks",
        examples: int = 0,
        moves_per_turn: int = 1,
        format_penalty: float = 0.0,
        history: int | None = None,
        status: bool = True,
    ) -> None:
        RecordConstructorArgs.__init__(
            self,
            max_turns=max_turns,
            view=view,
            image=image,
            system_prompt=system_prompt,
            reply_format=reply_format,
            examples=examples,
            moves_per_turn=moves_per_turn,
            format_penalty=format_penalty,
            history=history,
            status=status,
        )
        self._core = core = core_of(env)
        if isinstance(env.action_space, AnyText):
            raise ValueError("this stack is already a TextLake; pass the lake beneath it")
        gym.Wrapper.__init__(self, env)
        self._move_limit = time_limit(env)
        self.max_turns = self._move_limit or 2 * (core.nrow + core.ncol)
        if max_turns is not None:
            self.max_turns = checks.integer("max_turns", max_turns, 1, MAX_TURNS)
        self.view = checks.choice("view", view, tuple(_picture.VIEWS))
        self.image = checks.flag("image", image)
        self.reply_format = checks.choice("reply_format", reply_format, tuple(REPLY_FORMATS))
        self.examples = checks.integer("examples", examples, 0, len(_prompt.EXAMPLES))
        self.moves_per_turn = checks.integer("moves_per_turn", moves_per_turn, 1, MAX_TASK_STEPS)
        self.format_penalty = checks.number("format_penalty", format_penalty)
        self.history = None if history is None else checks.integer("history", history)
        self.status = checks.flag("status", status)
        if self.format_penalty < 0:
            checks.refuse("format_penalty", format_penalty, "0 or more, since it is subtracted")
        if view == "none" and (examples or not image):
            raise ValueError("view='none' needs image=True, and cannot show examples")
        if not (system_prompt is None or isinstance(system_prompt, str) or callable(system_prompt)):
            checks.refuse("system_prompt", system_prompt, "text, a function of text, or None")
        self._own_prompt = system_prompt

        self.action_space = AnyText(MAX_REPLY_LENGTH)
        self.observation_space = AnyText(1000 + 64 * core.nrow * core.ncol)
        self.turns: list[Turn] = []
        self.first_grid = ""
        self.terminate_reason: str | None = None
        self._moves = 0
        self._lake_info: dict[str, Any] = {}
        self._talk = Conversation("")
        self._solved: tuple[Lake, Array] | None = None

    @property
    def system_prompt(self) -> str:
        """The rules in force on the current lake, or what replaces them."""
        if isinstance(self._own_prompt, str):
            return self._own_prompt
        built = _prompt.system_prompt(
            self._core.lake,
            self._core.scene(),
            view=self.view,
            reply_format=self.reply_format,
            moves=self.moves_per_turn,
            format_penalty=self.format_penalty,
        )
        return built if self._own_prompt is None else self._own_prompt(built)

    @property
    def messages(self) -> list[Message]:
        """What to send for the next reply, in OpenAI's chat format. It is a fresh copy."""
        return self._talk.messages(self.history)

    @property
    def tools(self) -> list[dict[str, Any]]:
        """What to send as `tools`: the `move` tool, if `reply_format` is "tool"."""
        return [move_tool(self.moves_per_turn)] if self.reply_format == "tool" else []

    @property
    def transcript(self) -> list[Message]:
        """The whole episode so far, whatever the history window, and with the model's thoughts."""
        return self._talk.transcript()

    @property
    def moves_left(self) -> int:
        """The most moves that can still be made."""
        by_turns = (self.max_turns - len(self.turns)) * self.moves_per_turn
        return min(by_turns, self._move_limit - self._moves) if self._move_limit else by_turns

    @property
    def turns_left(self) -> int:
        return min(self.max_turns - len(self.turns), self.moves_left)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        _, info = self.env.reset(seed=seed, options=options)
        self.turns, self.terminate_reason, self._moves = [], None, 0
        self._talk = self._open()
        cells, covered = _picture.cells_of(self._core.scene())
        self.first_grid = _picture.as_grid(cells)
        return self._show(cells, covered, info, fault=None, effective=False, regret=0.0)

    def step(self, action: str | None) -> tuple[str, float, bool, bool, dict[str, Any]]:
        """Plays a reply: text, or a `Reply`. None, or over a million characters, is invalid."""
        if self.terminate_reason or not self.first_grid:
            raise gym.error.ResetNeeded("call reset() to begin an episode")
        if not isinstance(action, str | None):
            checks.refuse("a reply", action, "text, such as '```Up```'")
        reply = action if isinstance(action, Reply) else Reply(action or "")
        wanted, fault, several = read_reply(reply, self.moves_per_turn)
        self._note(reply, wanted)

        reward = 0.0 if wanted else 0.0 - self.format_penalty
        regrets: list[float] = []
        effective = terminated = truncated = False
        for move in wanted:
            before = self._core.tile
            regrets.append(self._regret(self._core.s, move))
            _, pay, terminated, truncated, self._lake_info = self.env.step(move)
            reward += float(pay)
            effective |= self._core.tile != before
            self._moves += 1
            if terminated or truncated:
                break

        cells, covered = _picture.cells_of(self._core.scene())
        did = wanted[: len(regrets)], regrets, reward, _picture.as_grid(cells), fault, several
        reasoning, refusal = (text and storable(text) for text in (reply.reasoning, reply.refusal))
        self.turns.append(
            Turn(*did, reply.finish_reason, reply.usage, reasoning, refusal, reply.cost)
        )
        truncated = not terminated and (truncated or self.turns_left == 0)
        if terminated:
            on_goal = self._core.lake.tables.tiles[0, self._core.s] == GOAL
            self.terminate_reason = "success" if on_goal else "hole"
        elif truncated:
            self.terminate_reason = "max_steps_reached"
        regret = sum(regrets, 0.0)
        text, info = self._show(cells, covered, self._lake_info, fault, effective, regret)
        return text, reward, bool(terminated), bool(truncated), info

    def _open(self) -> Conversation:
        talk = Conversation(self.system_prompt)
        shown = self.max_turns if self.status else None
        worked = _prompt.example_turns(self.examples, self.view, shown)
        for number, (text, move) in enumerate(worked):
            talk.show(text)
            if self.tools:
                talk.answer("", call_of_move([move], self.moves_per_turn, number))
            else:
                talk.answer(format_reply([move], self.reply_format))
        talk.end_examples()
        return talk

    def _note(self, reply: Reply, moves: list[int]) -> None:
        """Only the call that was played goes back as a call: servers refuse malformed ones."""
        echo = reply.echo if self.tools else None
        if moves and self.tools and move_calls(reply):
            call = call_of_move(moves, self.moves_per_turn, self.examples + len(self.turns))
            self._talk.answer(storable(reply), signed(call, reply), echo)
        else:
            calls = (f"move({arguments})" for arguments in move_calls(reply))
            self._talk.answer(storable("\n".join(filter(None, (reply, *calls)))), echo=echo)

    def _show(
        self,
        cells: _picture.Cells,
        covered: str,
        lake_info: dict[str, Any],
        fault: str | None,
        effective: bool,
        regret: float,
    ) -> tuple[str, dict[str, Any]]:
        """Adds this moment to the conversation, and returns its observation and info."""
        self._lake_info = lake_info
        lines = [draw(cells) for draw in _picture.VIEWS[self.view]]
        if self.terminate_reason:
            lines.append(_prompt.ENDINGS[self.terminate_reason])
        else:
            if covered != _picture.ICE:
                lines.append(f"You are standing on {covered}.")
            if "?" in self.first_grid:  # Then the system prompt could not place every goal.
                lines += _prompt.visible_goal_pay(self._core.scene())
            if self.status:
                lines += self._status_lines(fault, effective)
        text = "\n".join(lines)

        # An invalid reply repeats the stack's last info, which a caller may have changed.
        info = copy.deepcopy(lake_info) if lake_info else {}
        info.update(
            action_is_valid=fault is None,
            action_is_effective=effective,
            regret=regret,
            won=self.terminate_reason == "success",
            turns_left=self.turns_left,
        )
        content: Any = text
        if self.image:
            info["image"] = url = _picture.as_data_url(self._core.scene())
            content = [{"type": "image_url", "image_url": {"url": url}}]
            content += [{"type": "text", "text": text}] if text else []
        self._talk.show(content)
        return text, info

    def _status_lines(self, fault: str | None, effective: bool) -> list[str]:
        lines = []
        if fault:
            lines.append(_prompt.fault_note(fault == "cut_off", self.reply_format))
        elif self.turns and not effective:
            lines.append(_prompt.STUCK_NOTE)
        if self.moves_left < self.turns_left * self.moves_per_turn:
            lines.append(f"Moves left: {self.moves_left}")
        return [*lines, f"Turns left: {self.turns_left}"]

    def _regret(self, state: int, action: int) -> float:
        lake = self._core.lake
        if self._solved is None or self._solved[0] is not lake:
            q = lake.tables.by_agent_action(self._core.compute_q_table()[None])[0]
            self._solved = lake, q.max(axis=1, keepdims=True) - q
        regret = float(self._solved[1][state, action])
        return regret if regret > _REGRET_NOISE else 0.0


TEXT_OPTIONS = tuple(inspect.signature(TextLake.__init__).parameters)[2:]


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """`TextLake`'s options as a plain dict, refused now if it would refuse them later."""
    for name in options:
        if name not in TEXT_OPTIONS:
            raise ValueError(checks.unknown_name("text option", name, TEXT_OPTIONS))
    TextLake(LakeEnv(), **options)
    return dict(options)
