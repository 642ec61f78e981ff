import json

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pfl import ProceduralFrozenLakeEnv, load_map, save_map
from pfl.core.model.board_text import board_rows
from tests.support import EVERYTHING, FIXTURES, make

ROWS = ["SFWF", "HMWG"]
BLUEPRINT = {"board": ROWS, "rewards": {7: 0.5}, "sleighs": {"pairs": [[2, 6]]}}


def saved(tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        "SFWF\nHMWG",
        "\ufeffSFWF\r\nHMWG\r\n",
        "SFWF\nHMWG\n".encode("utf-16"),
        "SFWF\rHMWG\r".encode("utf-16-be"),
        "\n  sfwf  \n\n\thmwg\n\n",
        "# My lake\nSFWF  # the start\n// more\nHMWG\n",
        "S F W F\nH M W G\n",
        "S, F, W, F,\nH,M,W,G\n,,,\n",
        "S;F;W;F\nH\tM\tW\tG\n",
        '["SFWF", "HMWG"]',
        '"S","F","W","F"\r\n"H","M","W","G"\r\n',
        '"# My lake",,,\n"S"; "F"; W; "F"  # a, "b"\n"H"\t"M"\t"W"\t"G"\n"","",""\n',
        '"SFWF"\n"H,M,W,G"\n',
        "\ufeffsep=;\r\nS;F;W;F\r\nH;M;W;G\r\n",
        '"sep=|"\nS|F|W|F\n"H"|M|W|G\n',
        "sep=\t\nS\tF\tW\tF\nH\tM\tW\tG\n",
    ],
)
def test_text_boards_as_people_save_them(tmp_path, content):
    assert load_map(saved(tmp_path, "lake.txt", content)) == {"board": ROWS}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", json.dumps(BLUEPRINT).encode("utf-16")),
        (
            "a.JSON",
            '// note\n{"board": ["sfwf", "H M W G",], // why\n'
            '"rewards": {"7": "0,5"},\n"sleighs": {"pairs": [["2", "6"]]}}',
        ),
        ("a.yaml", "board: |\n  SFWF\n  HMWG\nrewards: {7: 5e-1}\nsleighs:\n  pairs: [[2, 6]]"),
        (
            "a.yml",
            "board:\n- [S, F, W, F]\n- [H, M, W, G]\n"
            "rewards:\n  '7': 0,5\nsleighs: {pairs: [[02, 6]]}",
        ),
    ],
)
def test_blueprints_as_people_save_them(tmp_path, name, content):
    assert load_map(saved(tmp_path, name, content)) == BLUEPRINT


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "SFF\n\nFG\n", "ragged: line 3"),
        ("a.txt", "My lake\nSF\nFG", "line 1 is not one row"),
        ("a.txt", "SF\nZG", "line 2 has the unknown letter 'Z'"),
        ("a.txt", "S,,F\nF,G", "line 1 has an empty cell"),
        ("a.txt", "#FF\nSFG", "line 1 could be a comment or a row"),
        ("a.csv", '"#","F","F"\n"S","F","G"', "line 1 could be a comment or a row"),
        ("a.csv", 'sep=;\n"S";"";"G"', "line 2 has an empty cell"),
        ("a.txt", "# a\r\n\n#\n\fSF\n```", "line 6 has the unknown letter '`'"),
        ("a.json", '{"board": ["SG"], "action_permutation": [0, 1, 2.5, 3]}', "2.5"),
        ("a.json", '```json\n["SG"]\n```', "line 1 .*```json"),
        ("a.yaml", "board:\n\t- SG", r"line 2 .*'\\t- SG'"),
        ("a.yaml", "board: [SG]\n---\nboard: [GS]", "line 2 .*single document"),
        ("a.txt", b"SF\n\xe9G", "line 2 is not UTF-8"),
        ("a.txt", "SWG", "odd number"),
        ("a.txt", "", "empty"),
        ("a.json", '{"board": ["SG"],\n"reward": {}}', "line 2: .*did you mean 'rewards'"),
        ("a.json", '{"board": ["SG"],\n"rewards": {"1": "1,000"}}', "line 2: .*thousands"),
        ("a.json", '{"board": ["SG"],\n\n oops}', "line 3"),
        ("a.json", '{"board": ["SG"], "board": ["GS"]}', "given twice"),
        ("a.json", "[" * 100_000, "nested"),
        ("a.yaml", "[" * 100_000, "nest"),
        ("a.yaml", "board: &a [*a]", "recursive"),
        ("a.yaml", "board:\n  SFF\n  FFG", "not one row"),
        ("a.yaml", "board: !!python/object/apply:print [hello]", "line 1 .*tags"),
        ("a.yaml", "board: [SG]\nboard: [GS]", "given twice"),
        ("a.yaml", "# ééééééé\n[SG]: 1", "plain name"),
        ("a.yaml", "# ééééééé\na: *b\n\n\n\n\n", "line 2 .*alias"),
        ("a.json", '// ééééééé\n{"board": None}\n\n\n', "line 2 .*None"),
        ("a.toml", 'board = ["SG"]\nrewards = True', "line 2 .*rewards = True"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_unclear_names_the_file_the_line_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=f"{name}.*({message})"):
        load_map(saved(tmp_path, name, content))


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
def test_indices_may_be_whole_floats_and_rewards_fractions(tmp_path, name):
    content = """{"board": ["SW", "WG"], "rewards": {"3.0": "1/4"},
        "sleighs": {"pairs": [[1.0, 2]]}, "obs_permutation": [3e0, 2.0, 1.000, 0],
        "action_permutation": [2.0, "0.0", 3, 1]}"""
    assert repr(load_map(saved(tmp_path, name, content))) == repr(
        {
            "board": ["SW", "WG"],
            "rewards": {3: 0.25},
            "sleighs": {"pairs": [[1, 2]]},
            "obs_permutation": [3, 2, 1, 0],
            "action_permutation": [2, 0, 3, 1],
        }
    )


def test_a_quote_that_is_a_tile_stays_one():
    assert board_rows('"S"\n"G"', allowed='SG"') == board_rows('"S"\n"G"') == ['"S"', '"G"']
    assert board_rows('"S","F"\n"F","G"') == ["SF", "FG"]


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
def test_saved_maps_load_as_they_were(tmp_path, name):
    lake = make(**EVERYTHING | {"goal_reward_high": 1e-5, "goal_reward_low": 1e-5}).unwrapped.lake
    save_map(lake, tmp_path / name)
    assert load_map(tmp_path / name) == lake.blueprint()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        save_map(["SG"], tmp_path / name)
    save_map(["SG"], tmp_path / name, overwrite=True)
    assert load_map(tmp_path / name) == {"board": ["SG"]}


def test_text_is_refused_where_it_would_lose_something(tmp_path):
    with pytest.raises(ValueError, match="cannot hold rewards"):
        save_map(BLUEPRINT, tmp_path / "a.txt")
    save_map(make(fixed_map=ROWS).unwrapped.lake, tmp_path / "a.txt")
    assert (tmp_path / "a.txt").read_text() == "SFWF\nHMWG\n"


@pytest.mark.parametrize("name", ["lake.json", "lake.yaml"])
def test_stored_maps_still_open(name):
    assert load_map(FIXTURES / name) == BLUEPRINT


@pytest.mark.parametrize(
    "form",
    [
        tuple(ROWS),
        "\n  SFWF\n  HMWG\n",
        [list(row) for row in ROWS],
        np.array(ROWS),
        gym.make("FrozenLake-v1", desc=ROWS).unwrapped.desc,
    ],
)
def test_forms_of_fixed_map(form):
    assert make(fixed_map=form).unwrapped.lake.board == tuple(ROWS)


def opens(read):
    """Whether it is a sound map. If not, the error must be a `ValueError`."""
    try:
        board = ProceduralFrozenLakeEnv(fixed_map=read()).lake.board
    except ValueError:
        return False
    assert len(set(map(len, board))) == 1
    assert set("SG") <= set("".join(board)) <= set("SFHGTMW")
    return True


numbers = st.integers(-1, 8) | st.integers() | st.floats() | st.sampled_from(["1", "7", "0,5", "²"])
keys = st.sampled_from([*BLUEPRINT, "pairs", "obs_permutation", "action_permutation", "7", 7])
boards = st.text("SSGGFHTMWsg \n\n,;#/\t\r\ufeff\x00ß", max_size=14)
values = st.recursive(
    st.none() | st.booleans() | numbers | boards,
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=12,
)


@pytest.mark.filterwarnings("ignore:fixed_map is unsolvable")
@given(
    boards | values | st.dictionaries(keys, values, max_size=2).map(lambda d: {"board": ROWS, **d})
)
@example(ROWS)
@example(BLUEPRINT)
def test_any_value_is_a_map_or_a_clear_error(tmp_path_factory, value):
    path = saved(tmp_path_factory.getbasetemp(), "f.json", json.dumps(value))
    outcomes = [opens(lambda: value), opens(lambda: load_map(path))]
    assert all(outcomes) or value not in (ROWS, BLUEPRINT)


@pytest.mark.filterwarnings("ignore:fixed_map is unsolvable")
@given(st.sampled_from(["lake.json", "lake.yaml", "lake.txt"]), st.data())
def test_any_damaged_file_is_a_map_or_a_clear_error(tmp_path_factory, name, data):
    content = (FIXTURES / name).read_bytes()
    junk = st.binary(max_size=3) | st.text("[]{}:,-\"'#&*!|>\n SG01.e", max_size=4).map(str.encode)
    for _ in range(data.draw(st.integers(0, 3))):
        at = data.draw(st.integers(0, len(content)))
        content = content[:at] + data.draw(junk) + content[at + data.draw(st.integers(0, 4)) :]
    path = saved(tmp_path_factory.getbasetemp(), name, content)
    assert opens(lambda: load_map(path)) or content != (FIXTURES / name).read_bytes()
