"""The lake as a conversation."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from pfl.core import checks
from pfl.core.env import LakeEnv
from pfl.core.model.grid import HOLE, Array
from pfl.core.model.lake import Lake
from pfl.core.stack.wrapping import chain
from pfl.core.wrapped import core_of, time_limit
from pfl.llm._limits import MAX_REPLY_LENGTH, MAX_TASK_STEPS, MAX_TURNS
from pfl.llm.text import _picture, _prompt
from pfl.llm.text._completions import Reply
from pfl.llm.text._conversation import Conversation, call_of_move, move_calls, move_tool, signed
from pfl.llm.text._conversation import Message as Message
from pfl.llm.text._replies import REPLY_FORMATS, format_reply
from pfl.llm.text._space import AnyText
from pfl.llm.text._turn import Turn, read_reply, storable
from pfl.wrappers import Trials

_Moment = tuple[str, str | None]  # the lake in words, and as an image
_REGRET_NOISE = 1e-9  # Smaller differences in Q* are rounding.


class TextLake(gym.Wrapper[str, Any, Any, Any], RecordConstructorArgs):
    """Any stack of layers, with text in and text out. It also keeps the conversation.

    Send `messages` to a model, and pass its reply to `step`. Infos carry `action_is_valid`,
    `action_is_effective` (the player moved), `regret` (under Q*, summed over the turn's moves, so
    0 after an invalid reply), `won` and `turns_left`. Over `Trials`, one conversation holds all
    the attempts, and the next begins in the message that ends the last.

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
        max_turns: Replies per attempt. By default the stack's time limit, or without one, twice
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
        self._trials = next(
            (wrapper for wrapper in chain(env) if isinstance(wrapper, Trials)), None
        )
        self._move_limit = time_limit(env)
        if self._trials and self._move_limit != time_limit(self._trials):
            raise ValueError("TimeLimit would cut a whole trial short; put Trials outside it")
        self.trial_episodes = self._trials.episodes if self._trials else 1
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
        self.observation_space = AnyText(1000 + 128 * core.nrow * core.ncol)
        self.turns: list[Turn] = []
        self.first_grid = ""
        self.terminate_reason: str | None = None
        self.attempts: list[str] = []  # how each finished one ended
        self._moves = self._replies = 0  # in this attempt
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
            attempts=self.trial_episodes,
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
        """The most moves that can still be made in this attempt."""
        by_turns = (self.max_turns - self._replies) * self.moves_per_turn
        return min(by_turns, self._move_limit - self._moves) if self._move_limit else by_turns

    @property
    def turns_left(self) -> int:
        return min(self.max_turns - self._replies, self.moves_left)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        _, self._lake_info = self.env.reset(seed=seed, options=options)
        self.turns, self.attempts, self.terminate_reason = [], [], None
        self._moves = self._replies = 0
        self._talk = self._open()
        self.first_grid = self._look()
        return self._show([self._moment(self._notes())], valid=True, effective=False, regret=0.0)

    def step(self, action: str | None) -> tuple[str, float, bool, bool, dict[str, Any]]:
        """Plays a reply: text, or a `Reply`. None, or over a million characters, is invalid."""
        if self.terminate_reason or not self.first_grid:
            raise gym.error.ResetNeeded("call reset() to begin an episode")
        if not isinstance(action, str | None):
            checks.refuse("a reply", action, "text, such as '```Up```'")
        reply = action if isinstance(action, Reply) else Reply(action or "")
        wanted, fault, several = read_reply(reply, self.moves_per_turn)
        self._note(reply, wanted)

        regrets, pay, effective, ending = self._move(wanted)
        reward = pay if wanted else 0.0 - self.format_penalty
        did = wanted[: len(regrets)], regrets, reward, self._look(), fault, several
        reasoning, refusal = (text and storable(text) for text in (reply.reasoning, reply.refusal))
        said = reply.finish_reason, reply.usage, reasoning, refusal, reply.cost
        self.turns.append(Turn(*did, *said, ending))

        moments = self._after(ending) if ending else [self._moment(self._notes(fault, effective))]
        text, info = self._show(moments, fault is None, effective, sum(regrets, 0.0))
        truncated = ending == "max_steps_reached" and not self._trials
        return text, reward, bool(self.terminate_reason) and not truncated, truncated, info

    def _move(self, moves: list[int]) -> tuple[list[float], float, bool, str | None]:
        """A turn's regrets and pay, whether the player moved, and how the attempt ended, if so."""
        regrets, reward, tables = [], 0.0, self._core.lake.tables
        effective = terminated = truncated = False
        self._replies += 1
        for move in moves:
            before = self._core.tile
            regrets.append(self._regret(self._core.s, move))
            _, pay, terminated, truncated, self._lake_info = self.env.step(move)
            reward += float(pay)
            effective |= self._core.tile != before
            self._moves += 1
            if self._trials:  # It tells no time-out from another end.
                in_time = self._moves != self._move_limit or tables.terminal[0, self._core.s]
                terminated = self._lake_info["episode_over"] and in_time
            if terminated or truncated or self._moves == self._move_limit:
                break
        if not (terminated or truncated or self.turns_left == 0):
            return regrets, reward, effective, None
        loss = "hole" if tables.tiles[0, self._core.s] == HOLE else "ended"
        ending = "success" if self._core.won else loss if terminated else "max_steps_reached"
        return regrets, reward, effective, ending

    def _after(self, ending: str) -> list[_Moment]:
        """Shows an attempt's end, and begins the next one, if any."""
        self.attempts.append(ending)
        last = self._moment([_prompt.ENDINGS[ending]])
        if self._trials:
            self._trials.end_episode()  # Invalid replies use up turns, and none of the lake's time.
        if len(self.attempts) == self.trial_episodes:
            self.terminate_reason = ending
            return [last]
        *_, self._lake_info = self.env.step(0)  # Its action is ignored.
        self._moves = self._replies = 0
        self._look()
        text, image = self._moment(self._notes())
        heading = _prompt.attempt_note(len(self.attempts) + 1, self.trial_episodes)
        return [last, (f"{heading}\n{text}", image)]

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

    def _look(self) -> str:
        """Takes in the lake as it is now, and returns its grid."""
        self._scene = self._core.scene()
        self._cells, self._covered = _picture.cells_of(self._scene)
        return _picture.as_grid(self._cells)

    def _moment(self, notes: list[str]) -> _Moment:
        lines = [*(draw(self._cells) for draw in _picture.VIEWS[self.view]), *notes]
        return "\n".join(lines), _picture.as_data_url(self._scene) if self.image else None

    def _notes(self, fault: str | None = None, effective: bool = True) -> list[str]:
        """What stands under the lake while an attempt goes on."""
        lines = [] if self._covered == _picture.ICE else [f"You are standing on {self._covered}."]
        if "?" in self.first_grid:  # Then the system prompt could not place every goal.
            lines += _prompt.visible_goal_pay(self._scene)
        if not self.status:
            return lines
        if fault:
            lines.append(_prompt.fault_note(fault == "cut_off", self.reply_format))
        elif not effective:
            lines.append(_prompt.STUCK_NOTE)
        if self.moves_left < self.turns_left * self.moves_per_turn:
            lines.append(f"Moves left: {self.moves_left}")
        return [*lines, f"Turns left: {self.turns_left}"]

    def _show(
        self, moments: list[_Moment], valid: bool, effective: bool, regret: float
    ) -> tuple[str, dict[str, Any]]:
        """Adds a message to the conversation, and returns its observation and info."""
        text = "\n\n".join(words for words, _ in moments)
        # An invalid reply repeats the stack's last info, which a caller may have changed.
        info = copy.deepcopy(self._lake_info) if self._lake_info else {}
        info.update(
            action_is_valid=valid,
            action_is_effective=effective,
            regret=regret,
            won=bool(self.turns) and self.turns[-1].ending == "success",
            turns_left=self.turns_left,
        )
        if self._trials:
            info["episode_over"] = bool(self.turns and self.turns[-1].ending)
        parts: list[dict[str, Any]] = []
        for words, url in moments if self.image else ():
            info["image"] = url
            parts.append({"type": "image_url", "image_url": {"url": url}})
            parts += [{"type": "text", "text": words}] if words else []
        self._talk.show(parts or text)
        return text, info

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
