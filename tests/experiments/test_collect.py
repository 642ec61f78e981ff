import json
import signal
from functools import partial

import numpy as np
import pytest

minari = pytest.importorskip("minari")
from pfl.experiments import collect, episode_blueprint
from tests.experiments.stopping import file_size_limit, in_small_shards, stop_when
from tests.support import FIXTURES, ROOT, make, run_pfl, stack

LAKE = {
    "regenerate_on_reset": 5,
    "max_episode_steps": 12,
    "permute_obs": True,
    "permute_actions": True,
}


@pytest.fixture(autouse=True)
def _own_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def collected(name, lake=LAKE, **options):
    collect(name, lake, progress=False, **options)
    return minari.load_dataset(name)


def assert_replays(dataset):
    for episode in dataset:
        env = make(fixed_map=episode_blueprint(dataset, episode.id), emit_q_star=True)
        observation, info = env.reset()
        steps = [env.step(action) for action in episode.actions]
        assert episode.observations.tolist() == [observation, *(step[0] for step in steps)]
        assert episode.rewards.tolist() == [step[1] for step in steps]
        assert episode.terminations.tolist() == [step[2] for step in steps]
        assert episode.terminations[-1] or episode.truncations[-1]
        np.testing.assert_allclose(
            episode.infos["q_star"], [info["q_star"], *(s[4]["q_star"] for s in steps)]
        )


def test_episodes_replay_on_their_recovered_lakes():
    dataset = collected("lake/a-v0", streams=2, steps=100)
    assert dataset.total_steps == sum(len(episode.actions) for episode in dataset) == 200
    assert_replays(dataset)
    numbers = [episode.infos["map_index"][0] for episode in dataset]
    assert len(set(numbers[:5])) == len(set(numbers[:10])) - 1 == 1
    env = dataset.recover_environment()
    env.reset(options={"map_index": numbers[-1]})
    assert json.loads(json.dumps(env.unwrapped.lake.blueprint())) == episode_blueprint(
        dataset, len(dataset) - 1
    )
    assert "lake/a-v0" in minari.list_local_datasets()


def replayed(env, episode, about):
    first = env.reset(seed=about.get("seed"), options=about.get("options"))[0]
    steps = [env.step(action) for action in episode.actions]
    assert episode.rewards.tolist() == [step[1] for step in steps]
    assert episode.terminations.tolist() == [step[2] for step in steps]
    return np.array([first, *(step[0] for step in steps)])


def with_metadata(dataset):
    return list(
        zip(dataset, dataset.storage.get_episode_metadata(range(len(dataset))), strict=True)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "lake",
    [
        LAKE | {"mirror_prob": 0.5, "start_pos_prob": 0.2},
        {"fixed_map": ["SFS", "FHF", "SFG"], "is_slippery": True},
        {"maps": [7, ["SFFFSFFG"] * 8], "regenerate_on_reset": 2, "is_slippery": True},
        {"is_slippery": True, "observation": "egocentric", "observe_last_step": True},
    ],
)
def test_any_episode_replays_from_its_seed_and_options(lake):
    dataset = collected("a-v0", lake | {"max_episode_steps": 8}, streams=2, steps=60)
    for form in (dataset, minari.combine_datasets([dataset], "b-v0")):
        env = form.recover_environment()
        for episode, about in reversed(with_metadata(form)):
            assert np.array_equal(replayed(env, episode, about), episode.observations)


def test_under_lasting_fog_episodes_replay_in_order():
    lake = {"observation": "grid", "observe_fog": True, "is_slippery": True}
    lake |= {"regenerate_on_reset": 5, "max_episode_steps": 12}
    dataset = collected("a-v0", lake, streams=2, steps=100)
    assert not np.array_equal(dataset[0].observations[0], dataset[1].observations[0])
    env = dataset.recover_environment()
    for episode, about in with_metadata(dataset):
        assert np.array_equal(replayed(env, episode, about), episode.observations)


def test_each_episode_sums_up_its_rewards():
    for episode, about in with_metadata(collected("a-v0", LAKE | {"step_reward": -1}, steps=40)):
        for name in ("sum", "mean", "std", "max", "min"):
            assert about[f"rewards_{name}"] == getattr(np, name)(episode.rewards)


def test_a_part_of_a_dataset_counts_its_episodes_from_zero():
    dataset = collected("a-v0", {"regenerate_on_reset": True}, steps=80, behaviour="expert")
    world = dataset.recover_environment().unwrapped.world
    parts = [dataset.filter_episodes(lambda episode: episode.id % 2 == 1)]
    parts += minari.split_dataset(dataset, [3, 3], seed=0)
    for part in (*parts, minari.combine_datasets(parts, "b-v0")):
        for place in (0, 1, -1):
            lake = world.lake(part[place].infos["map_index"][0])
            assert episode_blueprint(part, place)["board"] == list(lake.board)


@pytest.mark.slow
def test_a_model_of_pixels_can_be_the_behaviour():
    sb3 = pytest.importorskip("stable_baselines3")
    lake = {"fixed_map": ["SFF", "FFG"], "observation": "pixels", "max_episode_steps": 5}
    model = sb3.DQN("CnnPolicy", make(**lake), buffer_size=10, seed=0)
    for episode in collected("a-v0", lake, behaviour=model, steps=10):
        chosen = model.predict(episode.observations[:-1], deterministic=True)[0]
        assert episode.actions.tolist() == chosen.tolist()
    with pytest.raises(ValueError, match="was trained on observations of shape"):
        collected("b-v0", lake | {"observation": "grid"}, behaviour=model)


def test_a_stored_dataset_still_opens():
    dataset = minari.MinariDataset(FIXTURES / "v1" / "dataset-v0" / "data")
    assert dataset.total_steps == 20
    assert_replays(dataset)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("behaviour", "early", "late"),
    [("random", 0, 0), ("expert", 1, 1), ("ramp", 0, 1), ("lake-ramp", 0, 1)],
)
def test_behaviours(behaviour, early, late):
    episodes = list(collected("a-v0", behaviour=behaviour, steps=1000))
    parts = (
        (episodes[::5], episodes[4::5])
        if behaviour == "lake-ramp"
        else (episodes[:20], episodes[-20:])
    )
    for part, expert in zip(parts, (early, late), strict=True):
        optimal = [
            q[a] > q.max() - 1e-9
            for e in part
            for q, a in zip(e.infos["q_star"], e.actions, strict=False)
        ]
        assert np.mean(optimal) > 0.9 if expert else np.mean(optimal) < 0.55


def test_a_hand_built_stack_and_the_seed():
    env = stack(["Wind", "Grid"])
    first, second = (collected(f"a-v{seed}", env, steps=50, seed=seed)[0] for seed in (0, 1))
    assert first.observations[0] in env.observation_space
    assert first.actions.tolist() != second.actions.tolist()


def test_ids_cannot_leave_the_folder_and_datasets_are_not_overwritten():
    with pytest.raises(ValueError, match="dataset id"):
        collect("../a-v0")
    collected("a-v0", steps=10)
    with pytest.raises(ValueError, match="steps was 10, now 11"):
        collected("a-v0", steps=11)


@pytest.mark.slow
def test_a_stopped_job_stays_readable_and_resumes_to_the_same_data(tmp_path, monkeypatch):
    config = ROOT / "examples" / "in_context.toml"
    arguments = ["collect", "a-v0", "--config", config, "--streams", 4, "--steps", 1000]

    def saved():
        path = tmp_path / "a-v0" / "data" / "metadata.json"
        return json.loads(path.read_text())["total_steps"] if path.exists() else 0

    def actions(name):
        return np.concatenate([episode.actions for episode in minari.load_dataset(name)])

    stop = partial(stop_when, program=in_small_shards)
    stop(saved, signal.SIGKILL, *arguments)
    before = len(actions("a-v0"))
    assert "Traceback" not in stop(lambda: saved() > before, signal.SIGINT, *arguments)
    assert run_pfl(*arguments, preexec_fn=file_size_limit(20_000)).stderr.endswith("too large\n")
    assert before < len(actions("a-v0")) == saved() < 4000
    assert run_pfl(*arguments).returncode == 0

    lake = {**LAKE, "regenerate_on_reset": 20, "max_episode_steps": 30, "split": "train"}
    collected("whole-v0", lake, streams=4, steps=1000)
    assert np.array_equal(actions("a-v0"), actions("whole-v0"))


def test_resuming_in_the_middle_of_a_stream(monkeypatch):
    from pfl.experiments.datasets._minari_files import write_json

    def failing_write(path, metadata):
        if metadata["total_episodes"] > 10:
            raise OSError("disk full")
        write_json(path, metadata)

    whole = collected("whole-v0", steps=300)
    monkeypatch.setattr("pfl.experiments.datasets._collect._SHARD_EPISODES", 7)
    with monkeypatch.context() as patch:
        patch.setattr("pfl.experiments.datasets._minari_files.write_json", failing_write)
        with pytest.raises(OSError, match="disk full"):
            collected("a-v0", steps=300)
    assert len(list(minari.load_dataset("a-v0"))) == 7
    resumed = collected("a-v0", steps=300)
    assert [e.observations.tolist() for e in resumed] == [e.observations.tolist() for e in whole]


def test_combined_datasets_keep_their_lakes_and_namespaces_exist():
    lake = stack(["Wind", "RegenerateOnReset"])
    parts = [collected(f"lab/icy/a-v{seed}", lake, steps=30, seed=seed) for seed in (0, 1)]
    assert minari.namespace.list_local_namespaces() == ["lab", "lab/icy"]
    expected = [episode_blueprint(part, n) for part in parts for n in range(len(part))]
    both = minari.combine_datasets(parts, "lab/both-v0")
    minari.delete_dataset("lab/icy/a-v0")
    assert [episode_blueprint(both, n) for n in range(len(both))] == expected
    with pytest.raises(KeyError, match="no episode 999"):
        episode_blueprint(both, 999)


def test_the_released_versions_episodes_come_out_again():
    stored = minari.MinariDataset(FIXTURES / "v1" / "dataset-v0" / "data")
    lake = {**LAKE, "regenerate_on_reset": 20, "max_episode_steps": 30}
    fresh = collected("a-v0", lake, steps=20)
    assert [e.actions.tolist() for e in fresh] == [e.actions.tolist() for e in stored]
