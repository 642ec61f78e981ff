import csv
import json
import signal

import pytest
from typer.testing import CliRunner

pytest.importorskip("stable_baselines3")
from pfl.cli import app
from pfl.experiments import collect, load_model, train
from pfl.oracle import evaluate
from tests.experiments.stopping import file_size_limit, stop_when
from tests.support import ROOT, make, run_pfl, stack

pytestmark = pytest.mark.slow
SMALL = {"steps": 128, "n_envs": 4, "test_maps": 10, "progress": False}


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_ppo_learns_and_its_score_is_the_saved_models(tmp_path):
    score = train(tmp_path, steps=30_000, test_maps=40, progress=False)
    assert score["success"] > score["random_success"] + 0.15
    env = make(map_seed=0, split="test", observation="egocentric")
    assert evaluate(load_model(tmp_path), env, 40).success.mean() == pytest.approx(score["success"])
    assert json.loads((tmp_path / "score.json").read_text()) == score
    names = "curve.csv curve.pdf curve.png lakes.csv model.zip run.json score.json test_curve.csv"
    assert sorted(path.name for path in tmp_path.iterdir()) == [*names.split(), "worst.png"]


def test_each_option_changes_the_run_and_a_rerun_does_not(tmp_path, no_pictures):
    changes = [
        {},
        {"algorithm": "a2c"},
        {"algorithm": "dqn"},
        {"seed": 1},
        {"n_envs": 2},
        {"steps": 256},
        {"test_maps": 11},
        {"hyperparameters": {"learning_rate": 0.01}},
        {"lake": stack(["Wind"])},
        {"lake": {"fixed_map": ["SFG", "FHF"], "observation": "index"}},
        {"lake": {"observation": "grid", "observe_fog": True}},
        {},
    ]
    scores = [train(tmp_path / str(n), **SMALL | c)["success"] for n, c in enumerate(changes)]
    assert scores[0] == scores[-1]
    assert len(set(scores)) == len(changes) - 1


def test_a_finished_run_is_kept_and_bad_settings_claim_no_folder(tmp_path, no_pictures):
    score = train(tmp_path / "a", **SMALL)
    assert train(tmp_path / "a", **SMALL) == score
    with pytest.raises(ValueError, match="seed was 0, now 1"):
        train(tmp_path / "a", **SMALL, seed=1)
    for change in (
        {"lake": {"hole_prob": 1}},
        {"hyperparameters": {"gama": 1}},
        {"hyperparameters": {"n_steps": "x"}},
        {"hyperparameters": {"gamma": "x"}},
        {"hyperparameters": {"gamma": 7}},
        {"hyperparameters": {"n_epochs": 0}},
    ):
        with pytest.raises((ValueError, RuntimeError), match="hole_prob|gamma|n_steps|n_epochs"):
            train(tmp_path / "b", **SMALL, **change)
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize("command", ["train", "ablate --vary=gamma=0,1", "show", "play", "demo"])
@pytest.mark.parametrize(
    "pairs", ["mirror_prob=0 slippery_success_rate=0.8", "fixed_map=[SG,HH] mirror_prob=0.5"]
)
def test_the_commands_refuse_a_setting_without_effect(tmp_path, monkeypatch, command, pairs):
    monkeypatch.chdir(tmp_path)
    arguments = [*command.split(), *(f"--set={pair}" for pair in pairs.split())]
    with pytest.raises(ValueError, match=f"{pairs.split()[1]} has no effect"):
        CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert not list(tmp_path.iterdir())


def test_fog_that_no_observation_reads_is_refused(tmp_path):
    with pytest.raises(ValueError, match="fog_radius=1 has no effect.*observe_fog"):
        train(tmp_path, {"fog_radius": 1})


def test_the_command_with_several_agents_and_a_users_layer(tmp_path, no_pictures):
    options = "--agents 2 --rewards team --steps 512 --n-envs 2 --test-maps 5 --hyper gamma=0.5"
    layer = f"{ROOT / 'examples' / 'custom_layer.py'}:Wind(prob=0.4)"
    arguments = ["train", "--out", str(tmp_path), "--layer", layer, *options.split()]
    assert "solo expert" in CliRunner().invoke(app, arguments, catch_exceptions=False).output
    settings = json.loads((tmp_path / "run.json").read_text())["settings"]
    assert settings["lake"]["layers"]["Wind"]["prob"] == 0.4
    assert (load_model(tmp_path).gamma, load_model(tmp_path).n_envs) == (0.5, 4)


def test_a_stopped_run_resumes_from_its_checkpoint(tmp_path, no_pictures):
    arguments = ["train", "--out", tmp_path, "--steps", 10_240, "--test-maps", 5]
    checkpoint = tmp_path / "checkpoint.zip"
    stop_when(checkpoint.exists, signal.SIGKILL, *arguments)
    first = checkpoint.stat().st_ino
    errors = stop_when(lambda: checkpoint.stat().st_ino != first, signal.SIGINT, *arguments)
    assert "Traceback" not in errors
    kept = checkpoint.read_bytes()
    failed = run_pfl(*arguments, preexec_fn=file_size_limit(20_000))
    assert failed.stderr.endswith("checkpoint.zip: File too large\n")
    assert checkpoint.read_bytes() == kept

    checkpoint.with_name("earlier.zip").write_bytes(kept)
    assert train(tmp_path, steps=10_240, test_maps=5, progress=False)["steps"] == 10_240
    model = load_model(tmp_path)
    earlier = type(model).load(tmp_path / "earlier.zip").pfl_curve
    assert model.pfl_curve[: len(earlier)] == earlier != []
    steps = [int(row["steps"]) for row in rows(tmp_path / "curve.csv")]
    assert steps == sorted(set(steps))


def test_it_takes_what_sb3_users_pass_and_leaves_no_log_folder(tmp_path, monkeypatch, no_pictures):
    from stable_baselines3.common.policies import ActorCriticPolicy
    from stable_baselines3.common.torch_layers import FlattenExtractor
    from torch import nn

    class Mine(ActorCriticPolicy):
        pass

    class Halved(FlattenExtractor):
        def forward(self, observations):
            return super().forward(observations) / 2

    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    network = {"features_extractor_class": Halved, "activation_fn": nn.ELU}
    given = {"learning_rate": lambda left: left / 50, "policy_kwargs": network}
    score = train(tmp_path / "a", policy=Mine, hyperparameters=given, **SMALL)
    assert train(tmp_path / "a", policy=Mine, hyperparameters=given, **SMALL) == score
    model = load_model(tmp_path / "a")
    assert (type(model.policy).__name__, model.policy.activation_fn) == ("Mine", nn.ELU)
    assert type(model.policy.features_extractor).__name__ == "Halved"
    assert model.lr_schedule(0.5) == 0.01
    assert not list(temporary.glob("SB3-*"))

    options = "--hyper learning_rate=lin_0.02 --hyper policy_kwargs.activation_fn=Tanh --steps 64"
    arguments = ["train", "--out", str(tmp_path / "b"), "--test-maps", "2", *options.split()]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    model = load_model(tmp_path / "b")
    assert (model.lr_schedule(0.5), model.policy.activation_fn) == (0.01, nn.Tanh)


def test_stateful_layers_and_terrain_are_trained_and_scored_exactly(tmp_path, no_pictures):
    lake = {"key_and_door": True, "coin_count": 1, "thin_ice_count": 1, "terrain": "rooms"}
    score = train(tmp_path, lake, **SMALL)
    env = make(map_seed=0, split="test", observation="egocentric", **lake)
    assert score["exact"]
    assert evaluate(load_model(tmp_path), env, 10).returns.mean() == pytest.approx(score["returns"])


def test_a_trained_model_collects_only_on_the_observation_that_it_knows(tmp_path, no_pictures):
    pytest.importorskip("pyarrow")
    train(tmp_path / "run", **SMALL | {"steps": 8, "test_maps": 1})
    job = {"behaviour": load_model(tmp_path / "run"), "steps": 9, "format": "parquet"}
    with pytest.raises(ValueError, match=r"shape \(179,\).*Discrete\(64\).*egocentric"):
        collect("a", root=tmp_path, **job)
    folder = collect("a", {"observation": "egocentric"}, root=tmp_path, progress=False, **job)
    assert list(folder.glob("steps/*.parquet"))
