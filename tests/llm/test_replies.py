import pytest
from hypothesis import given
from hypothesis import strategies as st

from pfl.llm import parse_action, parse_actions

WORDS = ["left", "down", "right", "up"]
markup = st.sampled_from(["```", "`", "<answer>", "</answer>", "\n", " ", ".", ",", "x", *WORDS])
thoughts = st.sampled_from(["<think>", "</think>"])


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("```Left```", 0),
        ("I go down.\n```\n  DOWN \n```\nDone.", 1),
        ("```text\nRight\n```", 2),
        ("```text\r\nRight.\r\n```", 2),
        ("```Up\n```", 3),
        ("````up````", 3),
        ("```up.```", 3),
        ("<answer> Down </answer>", 1),
        ("<ANSWER>down.</ANSWER>", 1),
        (" Right.\n", 2),
        ("```Left``` or rather ```Right```", 2),
        ("```Left``` <answer>Up</answer>", 3),
        ("<answer>Up</answer> ```Left```", 0),
        ("<answer>```Up```</answer>", 3),
        ("```<answer>Up</answer>```", 3),
        ("Use <answer> tags: <answer>Up</answer>", 3),
        ("<think>```Left```</think>Down", 1),
        ("```Up```<think>or ```Left```</think>", 3),
        ("or ```Left```?</think>Down", 1),
        ("```Up``` <think>no, ```Left```", 3),
        ("<think>```Left```", None),
        ("```Left``` then ```jump```", None),
        ("```Left\nUp```", None),
        ("```go up```", None),
        ("```Up, Up```", None),
        ("```Up", None),
        ("``````", None),
        ("I will go up", None),
        ("Not up.", None),
        ("u<think></think>p", None),
        ("Upward", None),
        ("3", None),
        ("", None),
        (None, None),
    ],
)
def test_reading(reply, action):
    assert parse_action(reply) == action


def test_several_moves():
    assert parse_actions("```Up, left || DOWN\nright.```", 4) == [3, 0, 1, 2]
    assert parse_actions("```Up, Up, Up```", 2) == []
    assert parse_actions("```Up, then Left```", 5) == []


def test_a_reply_must_be_text():
    with pytest.raises(ValueError, match="text or None"):
        parse_action(3)


@pytest.mark.parametrize("piece", ["<think>", "</think>", "<answer>", "`` ", "```a", " ", "up,"])
def test_hostile_replies_finish(piece):
    """In quadratic time, each of these would take many minutes."""
    assert parse_action(piece * 200_000 + "</think>```Up```") == 3
    assert parse_action(piece * 200_000) is None


@given(st.lists(markup | thoughts).map("".join) | st.text())
def test_an_action_is_a_word_of_the_reply(text):
    action = parse_action(text)
    assert action is None or WORDS[action] in text.lower()


@given(st.text(st.characters(exclude_characters="`<")), st.lists(markup), st.integers(0, 3))
def test_the_last_word_wins_over_prose_and_thoughts(prose, thought, action):
    hidden = f"<think>{''.join(thought)}</think>"
    for form in ("```{}```", "```md\n{}.\n```", "<answer>{}</answer>"):
        assert parse_action(prose + hidden + form.format(WORDS[action]) + hidden + prose) == action
