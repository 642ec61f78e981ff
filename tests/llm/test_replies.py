import pytest
from hypothesis import given
from hypothesis import strategies as st

from pfl.llm import Reply, Task, TextLake, parse_action, parse_actions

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


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("**Up**", 3),
        ("`Up`", 3),
        ('"Up."', 3),
        ("_down_!", 1),
        ("Action: Up", 3),
        ("**Final answer:** `Left`.\nGood luck to me.", 0),
        ("The goal is below. My move is: __Down__", 1),
        ("Left is a hole.\n\nRight\n", 2),
        ("Left is a hole.\r\n## **Right**\r\n", 2),
        ("Left is not safe, so I move **Down**.", 1),
        ("I cannot go **Left**. I take `Up`", 3),
        ('{"action": "up"}', 3),
        ('Here:\n```json\n{"why": "not left", "move": "Down"}\n```', 1),
        ("{'direction': ['Left']}", 0),
        ('<tool_call>{"name": "move", "arguments": {"direction": "Up"}}</tool_call>', 3),
        ('move(direction="Right")', 2),
        ("$\\boxed{Up}$", 3),
        ("So \\[ \\boxed{\\text{Left}} \\]", 0),
        ("<answer>**Up**</answer>", 3),
        ("<think>Left is a hole.</think><action>Up</action>", 3),
        ("<Action>\n down \n</Action> and so on", 1),
        ("<move>Left</move>", 0),
        ("<direction>Right</direction>", 2),
        ("<final_answer>Up</final_answer>", 3),
        ("<answer><action>Up</action></answer>", 3),
        ("[ACTION]Up[/ACTION]", 3),
        ("<|begin_of_box|>Left<|end_of_box|>", 0),
        ("<action>Up</move>", None),
        ("<action>Up or Down</action>", None),
        ("```Left```\nNo, wait.\nAction: Down", 1),
        ("Action: Down\nNo, wait: \\boxed{Left}", 0),
        ("```Down```\nThe hole is to my **Left**.", 1),
        ("<think>a</think>I see.<think>b</think>Up", 3),
        ("<thinking>maybe ```Up```", None),
        ("<thinking>maybe ```Up```</thinking>Down", 1),
        ("[THINK]maybe ```Up```[/THINK]", None),
        ("[Reasoning] Left is a hole.\n[Answer] ```Up```", 3),
        ("<think><reasoning>hm</reasoning> ```Up```", None),
        ("**Up** is a hole, so I go elsewhere", None),
        ("I should not go **Up**.", None),
        ("Shall I go **Up**?", None),
        ("First **Up**, then **Left**", None),
        ("Either left or `Up`", None),
        ("Previous action: Up", None),
        ("Action: Up is unwise", None),
        ("Action: Up or Down", None),
        ("My options:\n- Up\n- Down", None),
        ("My options:\n* Up\n* Down", None),
        ("My options:\nUp\nDown", None),
        ('{"action": "jump"}', None),
        ('{"hole": "up"}', None),
    ],
)
def test_reading_as_models_write(reply, action):
    assert parse_action(reply) == action


@pytest.mark.parametrize(
    ("reply", "actions"),
    [
        (Reply("```Right``` if", finish_reason="length"), []),
        (Reply(tool_calls=[{"function": {"name": "move", "arguments": {"move": "up"}}}]), [3]),
        (Reply(tool_calls=[{"function": {"name": "look", "arguments": {"move": "up"}}}]), []),
    ],
)
def test_what_comes_with_the_text_counts(reply, actions):
    env = TextLake(Task.from_row({"board": "SFG"}).make_env())
    env.reset()
    env.step(reply)
    assert env.turns[0].actions == actions


def test_several_moves():
    assert parse_actions("Plan:\nUp,\n\nLeft, Left", 3) == [3, 0, 0]
    assert parse_actions('{"moves": ["Up", "Left"]}', 2) == [3, 0]
    assert parse_actions("```Up, left || DOWN\nright.```", 4) == [3, 0, 1, 2]
    assert parse_actions("```Up, Up, Up```", 2) == []
    assert parse_actions("```Up, then Left```", 5) == []


def test_a_reply_must_be_text():
    with pytest.raises(ValueError, match="text or None"):
        parse_action(3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "piece",
    [
        *("<think>", "</think>", "<answer>", "`` ", "```a", " ", "up,", "up\n", "*", "<a", "\n"),
        *("\\boxed{", ',"move":[', ',"move":"', 'move("', "Action: \n", ". my ", "# "),
        *("<action>", "<|begin_of_box|>"),
    ],
)
def test_hostile_replies_finish(piece):
    """In quadratic time, each of these would take minutes."""
    assert parse_action(piece * 50_000 + "</think>```Up```") == 3
    assert parse_action(piece * 50_000) is None


@pytest.mark.slow
@given(st.lists(markup | thoughts).map("".join) | st.text())
def test_an_action_is_a_word_of_the_reply(text):
    action = parse_action(text)
    assert action is None or WORDS[action] in text.lower()


@given(st.text(st.characters(exclude_characters="`<")), st.lists(markup), st.integers(0, 3))
def test_the_last_word_wins_over_prose_and_thoughts(prose, thought, action):
    hidden = f"<think>{''.join(thought)}</think>"
    for form in ("```{}```", "```md\n{}.\n```", "<answer>{}</answer>"):
        assert parse_action(prose + hidden + form.format(WORDS[action]) + hidden + prose) == action
