import re
import resource
import sys

import pytest
from PIL import Image
from typer.testing import CliRunner

import pfl
from pfl.cli import app
from tests.support import FIXTURES, ROOT, make, run_pfl


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke(*arguments, keys=None):
    result = CliRunner().invoke(app, list(map(str, arguments)), keys, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.slow
def test_demo_writes_a_gif_and_never_overwrites_one(tmp_path):
    output = invoke("demo", "--set", "map_seed=7")
    assert len(re.findall(r"Episode \d: reached a goal after \d+ steps, return", output)) == 4
    assert set("SFHGTMWKDCB") <= set("".join(output.splitlines()[1:10]))
    first = (tmp_path / "demo.gif").read_bytes()
    assert Image.open("demo.gif").n_frames > 20
    assert "agent_2" in invoke("demo", "--agents", 3, "--episodes", 1)
    assert (tmp_path / "demo-2.gif").exists()
    assert (tmp_path / "demo.gif").read_bytes() == first


def test_a_long_demo_is_cut_short_or_refused(monkeypatch):
    monkeypatch.setattr("pfl.cli.demo._MAX_GIF_PIXELS", 3 * 672 * 432)
    output = invoke("demo", "--set", "map_seed=7")
    assert "Episode 4" in output
    assert Image.open("demo.gif").n_frames == 3
    refused = CliRunner().invoke(app, ["demo", "--episodes", "10001"])
    assert (refused.exit_code, "10000" in refused.output) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "option",
    [
        *("--set=width=4", "--set=observation=grid", f"--map={FIXTURES / 'lake.json'}"),
        *("--set=terrain=maze", "--set=thin_ice_count=1", "--set=start_pos=60"),
    ],
)
def test_demo_gives_way_to_the_users_settings(option):
    assert "Wrote" in invoke("demo", "--episodes", 1, option)


def test_show_prints_and_saves(tmp_path):
    env = make(map_seed=3, width=6)
    env.reset(options={"map_index": 2})
    (tmp_path / "c.yaml").write_text("map_seed: 3\nwidth: 6")
    assert "\n".join(env.unwrapped.lake.board) in invoke("show", "--config=c.yaml", "--count=3")
    invoke("show", "--config=c.yaml", "--index=2", "--out=lake.json")
    assert pfl.load_map("lake.json") == env.unwrapped.lake.blueprint()
    invoke("show", "--map=lake.json", "--out=one.png", "--values")
    invoke("show", "--config=c.yaml", "--count=6", "--out=sheet.png")
    assert Image.open("one.png").size == (384, 512)
    assert Image.open("sheet.png").width > 3 * 6 * 32


def test_play_in_the_terminal():
    output = invoke("play", "--set", "fixed_map=[SF, HG]", keys="s r\x1b[C\x1b[Bq\x1b[A")
    assert re.findall(r"You ([a-z ]+)\.", output) == ["fell in", "fell in", "reached a goal"]
    assert "Lake 1 of" in invoke("play", keys="n")


def test_play_and_show_take_state_and_a_users_layer(tmp_path):
    output = invoke(
        "play", "--set", "fixed_map=[KSCDBFG]", "--set=fog_of_war=false", keys="ddaaddddda"
    )
    assert "KSFDBFG\nLake" in output
    assert re.search(r"FSFFHFG\nYou fell in.*return 0.100", output)
    patrol = f"--layer={ROOT / 'examples' / 'patrol.py'}:Patrol"
    (tmp_path / "bear.txt").write_text("TTST\nX==G")
    assert "You ended on X" in invoke("play", "--map=bear.txt", patrol, keys="as")
    assert "X==" in invoke("show", patrol)
    assert "goal after 4 steps" in invoke("demo", "--set=fixed_map=[TSTT, X==G]", patrol)


def test_the_demos_expert_fetches_the_key_and_is_paid_for_coins():
    output = invoke("demo", "--episodes=1", "--set=fixed_map=[CKSDG]", "--set=coin_reward=5")
    assert 5.29 < float(re.search(r"reached a goal after 6 steps, return (.*)", output)[1]) < 6


def test_play_in_a_window(monkeypatch):
    import pygame

    captions = []
    pygame.display.init()
    monkeypatch.setattr("pfl.cli.play.has_screen", lambda _: True)
    monkeypatch.setattr(pygame.display, "set_caption", captions.append)
    for key in (pygame.K_RIGHT, pygame.K_DOWN, pygame.K_ESCAPE):
        pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key))
    invoke("play", "--set", "fixed_map=[SF, HG]")
    assert captions[-1].startswith("You reached a goal")


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("show --set width=100000", "from 2 to 1024"),
        ("show --config bomb.yaml", "aliases expand"),
        ("show --map huge.txt", "larger than the limit"),
        ("show --map wide.txt", "more than 1024 columns"),
        ("demo --agents 1000", "from 1 to 256"),
        ("show --set miror_prob=0.3", "did you mean 'mirror_prob'"),
        ("show --set hole_prob=1", "lower hole_prob"),
        ("show --map missing.txt", "missing.txt: No such file"),
        ("show --out wide.txt", "already exists"),
        ("collect a-v0 --layer Sleigs", "did you mean 'Sleighs'"),
    ],
)
def test_a_mistake_gets_one_line_within_a_memory_cap(tmp_path, arguments, message):
    (tmp_path / "bomb.yaml").write_text(BOMB)
    (tmp_path / "wide.txt").write_text("S" + "F" * 100_000 + "G")
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(2**33)
    result = run_pfl(*arguments.split(), preexec_fn=cap_memory)
    assert result.returncode == 1
    assert re.fullmatch(f"error: .*{message}.*\n", result.stderr)


@pytest.mark.slow
@pytest.mark.parametrize("arguments", ["demo --out a.gif", "show --out a.png", "show --out a.json"])
def test_a_failing_write_keeps_the_old_file(tmp_path, arguments):
    (old := tmp_path / arguments.split()[-1]).write_text("old")
    result = run_pfl(
        *arguments.split(),
        "--force",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64)),
    )
    ours = [line for line in result.stderr.splitlines() if not line.startswith("OMP: ")]
    assert (result.returncode, ours) == (1, [f"error: {old.name}: File too large"])
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
