import pytest
from hypothesis import given
from hypothesis import strategies as st

from pfl._io.settings import gather_settings, typed_setting

EXPECTED = {"mirror_prob": 0.3, "width": 10, "fog_of_war": False, "emit_map": True}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.toml",
            "# c\r\nmirror_prob = 0.3 \r\n\r\nwidth = 10\r\nfog_of_war = false\r\nemit_map = 1",
        ),
        ("a.toml", 'mirror_prob = "0,3"\nwidth = "10"\nfog_of_war = "False"\nemit_map = true'),
        ("a.yaml", "mirror_prob: 3e-1\nwidth: 010  # not octal\nfog_of_war: no\nemit_map: 'TRUE'"),
        ("a.yml", "mirror_prob: 0,3\nwidth: 10.0\nfog_of_war: 0\nemit_map: True"),
        (
            "a.json",
            '{"mirror_prob": "0.3", "width": 10, /* c */ "fog_of_war": "false", "emit_map": true,}',
        ),
    ],
)
def test_configs_as_people_save_them(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert repr(gather_settings(tmp_path / name)) == repr(EXPECTED)


def test_pairs_are_typed_and_win_over_the_config(tmp_path):
    (tmp_path / "a.toml").write_text("width = 5\nheight = 6")
    pairs = "width=7 split=None start_pos=[9,14] slippery_success_rate=1/4 observation=Grid"
    assert gather_settings(tmp_path / "a.toml", [*pairs.split(), "fixed_map=[SF, HG]"]) == {
        "width": 7,
        "height": 6,
        "split": None,
        "start_pos": [9, 14],
        "slippery_success_rate": 0.25,
        "observation": "grid",
        "fixed_map": {"board": ["SF", "HG"]},
    }


@pytest.mark.parametrize(
    ("text", "value"), [("true", True), ("False", False), ("20", 20), ("20.0", 20)]
)
def test_a_flag_that_may_be_a_count(text, value):
    assert gather_settings(None, [f"regenerate_on_reset={text}"]) == {"regenerate_on_reset": value}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("miror_prob: 0.3", "did you mean 'mirror_prob'"),
        ("emit_map: maybe", "True or False"),
        ("emit_map: 2", "True or False"),
        ("max_tries: 10,000", "thousands"),
        ("max_tries: '10.000'", "thousands"),
        ("max_episode_steps: 1.000", "thousands"),
        ("regenerate_on_reset: 10.000", "thousands"),
        ("start_pos: [9, 1.000]", "thousands"),
        ("fixed_map: lake.json", "--map lake.json"),
        ("fixed_map: my lakes/a.txt", "--map my lakes/a.txt"),
        ("fixed_map: S.G", "unknown letter"),
        ("width: 7.5", "whole number"),
        ("start_pos: 1,2", "flat index"),
        ("hole_prob: lots", "number"),
        ("hole_prob: true", "number"),
        ("hole_prob: 1/0", "number"),
        ("step_reward: nan", "finite"),
        ("step_reward: 1e999", "finite"),
        ("width: yes", "whole number"),
        ("hole_prob: 1.5", "probability"),
    ],
)
def test_errors_name_the_file_and_the_line(tmp_path, line, message):
    (tmp_path / "a.yaml").write_text(f"height: 8\n\n{line}\n")
    with pytest.raises(ValueError, match=f"a.yaml: line 3: .*{message}"):
        gather_settings(tmp_path / "a.yaml")


@pytest.mark.parametrize(
    ("name", "form"), [("a.yaml", "{}: {}"), ("a.toml", "{} = {}"), ("a.json", '{{"{}": {}}}')]
)
def test_the_manuals_table_of_values(tmp_path, name, form):
    def read(key, text):
        (tmp_path / name).write_text(form.format(key, text))
        return gather_settings(tmp_path / name)[key]

    assert repr(read("goal_reward_high", "1.000")) == "1.0"
    assert repr(read("width", "12.0")) == "12"
    with pytest.raises(ValueError, match="line 1: max_episode_steps .*thousands.*1.000"):
        read("max_episode_steps", "1.000")
    for key, text, value in (
        ("hole_prob", "0,2", 0.2),
        ("hole_prob", "1/5", 0.2),
        ("permute_obs", "yes", True),
    ):
        assert read(key, f'"{text}"') == value
        if name == "a.yaml":
            assert read(key, text) == value
        else:
            with pytest.raises(ValueError, match=f"line 1.*{text}"):
                read(key, text)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("slippery_success_rate", "0,5", 0.5),
        ("slippery_success_rate", "1", 1.0),
        ("slippery_success_rate", "[1/4, 1]", (0.25, 1.0)),
        ("slippery_success_rate", "(0.2, 0.8)", (0.2, 0.8)),
        ("emit_map", "Yes", True),
        ("emit_map", "0", False),
        ("emit_map", "JSON", "json"),
        ("maps", "none", None),
        ("maps", "[3, '4', 5.0]", [3, 4, 5]),
        ("maps", "[[sf, hg], {board: [SG]}]", [{"board": ["SF", "HG"]}, {"board": ["SG"]}]),
        ("map_weights", "[1, '0,5', 1/4]", [1.0, 0.5, 0.25]),
    ],
)
def test_a_setting_takes_the_type_of_its_hint(name, text, value):
    assert repr(gather_settings(None, [f"{name}={text}"])[name]) == repr(value)
    assert repr(typed_setting(name, text)) == repr(typed_setting(name, value)) == repr(value)


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ("slippery_success_rate=[0,2, 0,8]", "list of 2"),
        ("slippery_success_rate=[0.2, x]", "number"),
        ("emit_map=maybe", "True or False"),
        ("emit_map=", "True or False"),
        ("maps=5", "list in brackets"),
        ("maps=[1.5]", "whole number"),
        ("maps=[true]", "whole number"),
        ("maps=[1, a.json]", r"maps\[1\] .*not a file's name"),
        ("maps=[[SF]]", r"maps\[0\] has no goal"),
        ("map_weights=1,2", "list in brackets"),
    ],
)
def test_a_value_that_fits_no_part_of_its_hint(pair, message):
    with pytest.raises(ValueError, match=message):
        gather_settings(None, [pair])


@given(st.floats(allow_nan=False, allow_infinity=False), st.integers())
def test_a_number_reads_back_as_python_prints_it(number, whole):
    assert typed_setting("step_reward", repr(number)) == number
    assert repr(typed_setting("map_seed", f" {whole} ")) == repr(whole)
