import base64
import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import TimeLimit
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import pfl
from pfl.llm import Reply, TextLake, parse_action
from tests.llm.server import read_tiles, route

WORDS = ["Left", "Down", "Right", "Up"]


def lake(rows=("SFH", "FFG"), **settings):
    return pfl.ProceduralFrozenLakeEnv(fixed_map=rows, **{"fog_of_war": False, **settings})


def started(env=None, **options):
    text = TextLake(env or lake(), **options)
    text.reset(seed=0)
    return text


def test_a_game_in_words():
    env = TextLake(lake(), max_turns=6)
    assert env.reset(seed=0)[0] == "P  _  O\n_  _  G\nTurns left: 6"

    text, reward, terminated, truncated, info = env.step("I think so")
    assert text.startswith("P  _  O\n_  _  G\nYour last reply was invalid")
    assert text.endswith("Turns left: 5")
    assert (reward, terminated, truncated) == (0, False, False)
    assert (info["action_is_valid"], info["action_is_effective"]) == (False, False)

    text, *_, info = env.step("```Up```")
    assert "left you where you were" in text
    assert (info["action_is_valid"], info["action_is_effective"]) == (True, False)
    assert info["regret"] == pytest.approx(0.999**2 - 0.999**3)

    text, *_, info = env.step("down")
    assert text == "_  _  O\nP  _  G\nTurns left: 3"
    assert (info["action_is_effective"], info["regret"], info["won"]) == (True, 0, False)

    env.step("right")
    text, reward, terminated, truncated, info = env.step("right")
    assert text.startswith("_  _  O\n_  _  *\n")
    assert (reward, terminated, truncated, info["won"]) == (1, True, False, True)
    with pytest.raises(gym.error.ResetNeeded):
        env.step("up")


def test_a_hole_is_no_success_even_if_it_pays():
    env = started(lake(hole_reward=2.0))
    env.step("right")
    text, reward, terminated, _, info = env.step("right")
    assert text.startswith("_  _  X")
    assert (reward, terminated, info["won"], env.terminate_reason) == (2, True, False, "hole")


def test_invalid_replies_use_up_the_stacks_time_limit():
    env = started(TimeLimit(lake(), 3), format_penalty=0.25)
    assert "0.25" in env.system_prompt
    replies = (None, "", "up" + " " * 1_000_000)
    outcomes = [env.step(reply)[1:4] for reply in replies]
    assert outcomes == [(-0.25, False, False)] * 2 + [(-0.25, False, True)]
    assert env.terminate_reason == "max_steps_reached"
    assert len(env.transcript[-2]["content"]) == 1_000_000


def test_several_moves_stop_at_the_end_and_at_the_move_limit():
    env = started(moves_per_turn=4)
    assert "up to 4 moves" in env.system_prompt
    assert env.step("right, down, right, left")[1:3] == (1, True)
    assert env.turns[0].actions == [2, 1, 2]

    env = started(TimeLimit(lake(), 2), moves_per_turn=4)
    assert "Moves left: 2" in env.messages[-1]["content"]
    assert env.step("right, down, right")[1:4] == (0, False, True)


@pytest.mark.parametrize(("history", "kept"), [(None, 7), (0, 1), (2, 5), (9, 7)])
def test_history_window(history, kept):
    env = started(history=history, examples=1)
    for reply in ("a", "b", "c"):
        env.step(reply)
    assert env.messages == env.transcript[:3] + env.transcript[-kept:]
    assert len(env.transcript) == 10


@pytest.mark.parametrize("view", ["grid", "coordinates"])
@pytest.mark.parametrize(
    ("reply_format", "form"), [("backticks", "```{}```"), ("answer", "<answer>{}</answer>")]
)
def test_examples_are_right_and_in_the_format_asked_for(view, reply_format, form):
    system, *examples, _ = started(examples=4, view=view, reply_format=reply_format).messages
    assert form.format("Up") in system["content"]
    for shown, reply in zip(examples[::2], examples[1::2], strict=True):
        best = route(shown["content"].removeprefix("Example:\n"))[0]
        assert reply["content"] == form.format(best)
    assert {parse_action(reply["content"]) for reply in examples[1::2]} == {0, 1, 2, 3}


def test_views_agree():
    rows = ["SWTM", "HFWG"]
    grid, listed, both = (
        started(lake(rows), view=view, status=False).messages[-1]["content"]
        for view in ("grid", "coordinates", "both")
    )
    assert grid == "P  W1  T  M\nO  _  W1  G"
    assert read_tiles(grid) == read_tiles(listed)
    assert both == f"{grid}\n{listed}"


def test_the_tile_underfoot_is_named():
    assert "standing on W1." in started(lake(["SWF", "FWG"])).step("right")[0]


def test_the_image_is_the_envs_own_picture():
    env = started(lake(render_mode="rgb_array"), image=True, view="none")
    *_, info = env.step("down")
    picture, words = env.messages[-1]["content"]
    assert picture["image_url"]["url"] == info["image"]
    assert words["text"] == "Turns left: 9"
    png = base64.b64decode(info["image"].removeprefix("data:image/png;base64,"))
    assert np.array_equal(Image.open(io.BytesIO(png)), env.render())


def test_the_prompt_states_just_the_rules_in_force():
    plain = started(lake(["SFG"])).system_prompt.lower()
    for word in ("hole", "tree", "slip", "sleigh", "fog", "shuffled"):
        assert word not in plain
    blueprint = {"board": ["SWTG", "HMWG"], "rewards": {3: 0.25, 7: 0.75}}
    full = started(lake(blueprint, slippery_success_rate=0.8, step_reward=-0.1)).system_prompt
    for fact in ("hole", "tree", "80%", "10%", "leigh", "(0, 3) pays 0.25", "(1, 3) pays 0.75"):
        assert fact in full
    assert "-0.1" in full


def test_fog_hides_tiles_labels_and_where_the_goals_are():
    blueprint = {"board": ["SFWG", "FGWF"], "rewards": {3: 0.25, 5: 0.75}}
    env = started(pfl.wrappers.FogOfWar(lake(blueprint), radius=0))
    assert env.messages[-1]["content"].startswith("P  ?  ?  ?\n?  ?  ?  ?\nTurns")
    assert "0.25, 0.75" in env.system_prompt
    assert "(0, 3)" not in env.system_prompt

    blueprint["board"] = ["SFFG", "FFFG"]
    blueprint["rewards"] = {3: 0.25, 7: 0.75}
    env = started(pfl.wrappers.FogOfWar(lake(blueprint), radius=1))
    assert "pays" not in env.step("right")[0]
    assert "(0, 3) pays 0.25" in env.step("right")[0]


def test_a_users_layer_describes_itself_even_with_a_reserved_letter():
    class Pillows(pfl.Layer):
        """Soft spots that do nothing."""

        letters = "P"

    env = started(Pillows(pfl.LakeEnv(fixed_map=["SPG"])))
    assert "Soft spots" in env.system_prompt
    assert "[P] is" in env.system_prompt
    assert env.first_grid == "P  [P]  G"


def test_the_prompt_can_be_replaced_extended_or_dropped():
    assert started(system_prompt="Go {x}").messages[0] == {"role": "system", "content": "Go {x}"}
    assert started(system_prompt=str.upper).messages[0]["content"].startswith("YOU ARE")
    assert [message["role"] for message in started(system_prompt="").messages] == ["user"]


@pytest.mark.slow
@given(st.integers(0, 10**6), st.lists(st.integers(0, 4), min_size=1, max_size=15))
def test_it_plays_like_the_stack_beneath(seed, actions):
    def stack():
        return pfl.ProceduralFrozenLakeEnv(
            map_seed=seed,
            mirror_prob=0.4,
            sleigh_pair_count=1,
            permute_actions=True,
            permute_obs=True,
            emit_q_star=True,
            regenerate_on_reset=True,
            step_reward=-0.01,
        )

    plain, env = stack(), TextLake(stack())
    for episode in range(2):
        q = plain.reset(seed=seed + episode)[1]["q_star"]
        env.reset(seed=seed + episode)
        for action in actions:
            if action == 4:  # An invalid reply must not even use up luck.
                assert np.array_equal(env.step("hm")[4]["q_star"], q)
                continue
            _, reward, terminated, _, info = plain.step(action)
            text, *outcome, _, told = env.step(WORDS[action])
            assert outcome == [reward, terminated]
            assert told["regret"] == pytest.approx(q.max() - q[action], abs=1e-7)
            assert read_tiles(text)[divmod(plain.s, 8)] in "PX*"
            q = info["q_star"]
            if terminated:
                break


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_gymnasium_accepts_it_and_rebuilds_it():
    env = TextLake(gym.make("Procedural-FrozenLake-v1", map_seed=1, emit_map=True), view="both")
    check_env(env, skip_render_check=True)
    again = gym.make(env.spec)
    assert (again.view, again.max_turns) == ("both", 200)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
@pytest.mark.parametrize(
    "source", [{"map_seed": 1, "width": 5}, {"task": {"seed": 3, "is_slippery": True}}]
)
def test_the_registered_id(source):
    env = gym.make("pfl/TextLake-v1", view="tight", render_mode="ansi", **source)
    check_env(env, skip_render_check=True)
    again = gym.make(env.spec)
    assert again.reset(seed=1) == env.reset(seed=1)
    assert env.messages[-1]["content"].startswith(env.first_grid.replace("  ", " "))
    assert "?" not in env.first_grid
    assert "G" in env.render()


def test_the_registered_id_starts_a_task_from_its_seed():
    env = gym.make("pfl/TextLake-v1", task={"seed": 3})
    env.reset()
    assert env.np_random_seed == 3
    with pytest.raises(ValueError, match="width is no text option"):
        gym.make("pfl/TextLake-v1", task={"seed": 3}, width=5)


@pytest.mark.parametrize("options", [{}, {"copy": False}, {"shared_memory": False}])
def test_async_vector_envs_return_the_real_text(options):
    def texts(**mode):
        envs = gym.make_vec("pfl/TextLake-v1", 2, map_seed=0, **mode)
        seen = [tuple(envs.reset(seed=0)[0])]
        seen += [tuple(envs.step(replies)[0]) for replies in (("Up", "hm"), ("Left", "Down"))]
        envs.close()
        return seen

    seen = texts(vectorization_mode="async", vector_kwargs=options)
    assert seen == texts(vectorization_mode="sync")
    assert "P" in seen[0][0]
    assert "invalid" in seen[1][1]


def test_an_observation_survives_flattening():
    env = started(view="both")
    text, space = env.step("hm")[0], env.observation_space
    assert gym.spaces.unflatten(space, gym.spaces.flatten(space, text)) == text


def test_an_image_follows_the_tools_result():
    env = started(image=True, reply_format="tool")
    env.step(Reply(tool_calls=[{"function": {"name": "move", "arguments": '{"move": "down"}'}}]))
    assert [message["role"] for message in env.messages[2:]] == ["assistant", "tool", "user"]


@pytest.mark.parametrize(
    "options",
    [
        {"max_turns": 0},
        {"view": "gird"},
        {"view": "none"},
        {"image": "False"},
        {"system_prompt": 3},
        {"reply_format": "json"},
        {"examples": 5},
        {"moves_per_turn": 0},
        {"format_penalty": -1},
        {"history": -1},
        {"status": "no"},
        {"max_turns": 10**9},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        TextLake(lake(), **options)


def test_other_mistakes():
    with pytest.raises(ValueError, match="already a TextLake"):
        TextLake(started())
    with pytest.raises(ValueError, match="LakeEnv"):
        TextLake(gym.make("FrozenLake-v1"))
    with pytest.raises(ValueError, match="must be text"):
        started().step(2)
