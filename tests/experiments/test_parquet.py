import itertools
import json

import numpy as np
import pytest
from typer.testing import CliRunner

pq = pytest.importorskip("pyarrow.parquet")
from pfl.cli import app
from pfl.experiments import collect, episode_blueprint
from pfl.oracle import Expert, WithMemory
from tests.support import make

LAKE = {"regenerate_on_reset": 3, "max_episode_steps": 12, "mirror_prob": 0.2}


@pytest.fixture
def tables(tmp_path):
    def collected(name, lake=LAKE, **options):
        options = {"steps": 100, "format": "parquet", "root": tmp_path, **options}
        folder = collect(name, lake, progress=False, **options)
        return [pq.read_table(folder / table).to_pydict() for table in ("steps", "lakes")]

    return collected


@pytest.mark.slow
@pytest.mark.parametrize("observation", ["index", "grid"])
def test_it_holds_what_minari_holds(tables, tmp_path, observation):
    minari = pytest.importorskip("minari")
    lake = {**LAKE, "observation": observation, "mirror_prob": 0}  # each format draws its own slips
    steps, lakes = tables("a", lake, streams=2)
    folder = collect("a-v0", lake, steps=100, streams=2, root=tmp_path, progress=False)
    dataset = minari.MinariDataset(folder / "data")
    maps = dict(zip(lakes["map_index"], lakes["map"], strict=True))
    assert len(steps["step"]) == 200
    assert len(maps) == len(lakes["map"])
    abouts = dataset.storage.get_episode_metadata(range(len(dataset)))
    for episode, about in zip(dataset, abouts, strict=True):
        own = {k: np.array(v)[np.equal(steps["episode"], episode.id)] for k, v in steps.items()}
        expected = {
            "stream": [about["stream"]] * len(episode),
            "episode": [episode.id] * len(episode),
            "step": range(len(episode)),
            "map_index": episode.infos["map_index"][1:],
            "expertise": [about["expertise"]] * len(episode),
            "observation": episode.observations[:-1],
            "q_star": episode.infos["q_star"][:-1],
            "action": episode.actions,
            "reward": episode.rewards,
            "terminated": episode.terminations,
            "truncated": episode.truncations,
            "next_observation": episode.observations[1:],
            "next_q_star": episode.infos["q_star"][1:],
        }
        assert own.keys() == expected.keys()
        for name, values in expected.items():
            assert np.array_equal(own[name].ravel(), np.ravel(values)), name
        assert json.loads(maps[own["map_index"][0]]) == episode_blueprint(dataset, episode.id)


@pytest.mark.parametrize("terrain", ["lake", "rooms"])
def test_stateful_lakes_replay_from_their_blueprints(tables, terrain):
    lake = {"key_and_door": True, "coin_count": 1, "thin_ice_count": 1, "terrain": terrain}
    steps, lakes = tables("a", {**lake, "regenerate_on_reset": True}, behaviour="expert")
    maps = dict(zip(lakes["map_index"], lakes["map"], strict=True))
    for values in zip(*steps.values(), strict=True):
        row = dict(zip(steps, values, strict=True))
        if row["step"] == 0:
            env = make(fixed_map=json.loads(maps[row["map_index"]]), emit_q_star=True)
            assert env.reset()[0] == row["observation"]
        *outcome, _, info = env.step(row["action"])
        assert outcome == [row["next_observation"], row["reward"], row["terminated"]]
        assert info["q_star"] == pytest.approx(row["next_q_star"])
        assert not row["terminated"] or row["reward"] == 1
    assert max(steps["observation"]) >= 64
    assert 0.1 in steps["reward"]


@pytest.mark.parametrize("table", ["lakes", "steps"])
def test_a_stopped_job_resumes_to_the_same_tables(tables, tmp_path, monkeypatch, table):
    from pfl.experiments.datasets._parquet_files import _write

    def failing_write(path, content):
        if path.parent.name == table and len(list(tmp_path.glob("a/steps/*"))) == 3:
            raise OSError("disk full")
        _write(path, content)

    whole = tables("whole", streams=2)
    monkeypatch.setattr("pfl.experiments.datasets._collect._SHARD_EPISODES", 4)
    with monkeypatch.context() as patch:
        patch.setattr("pfl.experiments.datasets._parquet_files._write", failing_write)
        with pytest.raises(OSError, match="disk full"):
            tables("a", streams=2)
    assert 0 < len(pq.read_table(tmp_path / "a" / "steps")) < 200
    assert tables("a", streams=2) == whole


def test_any_policy_can_be_the_behaviour(tables):
    steps, _ = tables("function", behaviour=lambda seen: seen % 4)
    assert steps["action"] == [seen % 4 for seen in steps["observation"]]
    assert np.isnan(steps["expertise"]).all()
    steps, _ = tables("table", behaviour=np.tile([0.8, 0, 0.2, 0], (64, 1)), steps=1000)
    assert np.bincount(steps["action"]) == pytest.approx([800, 0, 200], rel=0.2)
    steps, _ = tables("expert", behaviour=Expert(make(**LAKE)))
    assert steps["action"] == tables("named", behaviour="expert")[0]["action"]
    with pytest.raises(ValueError, match="the behaviour has changed"):
        tables("function", behaviour=lambda seen: seen % 3)


def test_a_behaviour_with_memory_starts_each_episode_afresh(tables):
    def circling():
        moves = itertools.cycle(range(4))
        return lambda seen: next(moves)

    steps, _ = tables("a", behaviour=WithMemory(circling))
    assert steps["action"] == [step % 4 for step in steps["step"]]
    assert steps["action"] != [row % 4 for row in range(100)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"behaviour": lambda seen: 9}, "the policy's action"),
        ({"behaviour": [0, 1]}, "the policy"),
        ({"behaviour": "greedy"}, "behaviour"),
        ({"streams": 10**6, "steps": 10**6}, "streams x steps"),
        ({"lake": {"maps": [1, ["SFFFFFFG"] * 8]}}, "share a map_index"),
        ({"format": "csv"}, "format"),
    ],
)
def test_a_refused_job_leaves_nothing(tables, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        tables("a", **options)
    assert not list(tmp_path.iterdir())


def test_the_command_takes_a_policy_from_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "agent.py").write_text("def down(seen):\n    return 1\n")
    arguments = "collect down --format parquet --behaviour agent.py:down --steps 20"
    CliRunner().invoke(app, arguments.split(), catch_exceptions=False)
    assert pq.read_table("datasets/down/steps")["action"].to_pylist() == [1] * 20


def test_the_command_asks_for_a_missing_name():
    result = CliRunner().invoke(app, ["collect"], catch_exceptions=False)
    assert (result.exit_code, "Missing argument" in result.output) == (2, True)
