"""Studies in real worker processes. Every Ray cluster here stays on loopback."""

import json
import os
import shutil
import subprocess
import sys
import time

import psutil
import pytest

pytest.importorskip("joblib")
from examples.custom_layer import Wind
from pfl.experiments.study import _workers
from pfl.experiments.study._local_ray import private_environment
from pfl.experiments.study._runs import StudyRuns
from tests.experiments.studies import listening_addresses, study
from tests.support import ROOT, command

pytestmark = [pytest.mark.usefixtures("no_pictures"), pytest.mark.slow]
SLEEPER = """
import pathlib, time

def learn(make_env, seed, steps):
    pathlib.Path(f"busy-{time.time_ns()}").touch()
    time.sleep(600)
"""
# Asks Ray's own functions, without starting it, and with stand-ins for the network.
ASK_RAY = """
import os, socket
sent = []
socket.getaddrinfo = socket.socket.connect = lambda *target, **_: sent.append(target) or []
from ray._common.usage import usage_lib
from ray._private import ray_constants
usage_lib.get_cluster_config_to_report(os.path.expanduser("~/ray_bootstrap_config.yaml"))
assert not (sent or usage_lib.usage_stats_enabled() or usage_lib._usage_stats_report_url())
assert not ray_constants.ENABLE_RAY_CLUSTER
"""


@pytest.fixture(autouse=True)
def _no_outside_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture(scope="module")
def private_ray(tmp_path_factory):
    """No test starts a Ray that would ignore the private environment."""
    pytest.importorskip("ray")
    environment = os.environ | private_environment(tmp_path_factory.mktemp("home"))
    subprocess.run([sys.executable, "-c", ASK_RAY], env=environment, check=True)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(("backend", "workers"), [("joblib", 2), ("ray", 1)])
def test_a_killed_study_leaves_no_process(tmp_path, request, backend, workers):
    if backend == "ray":
        request.getfixturevalue("private_ray")
    (tmp_path / "sleeper.py").write_text(SLEEPER)
    options = "--learner sleeper.py:learn --vary hole_prob=0.1,0.2 --seeds 1 --test-maps 2"
    arguments = command("ablate", "--backend", backend, "--workers", workers, *options.split())
    with subprocess.Popen(arguments, cwd=tmp_path) as job:
        try:
            wait_until(lambda: job.poll() or len(list(tmp_path.glob("busy-*"))) == workers)
            descendants = psutil.Process(job.pid).children(recursive=True)
        finally:
            job.kill()
    assert len(descendants) >= 2
    wait_until(lambda: not any(map(is_alive, descendants)))


def test_a_local_ray_cluster_gives_the_same_study_on_loopback(tmp_path, monkeypatch, private_ray):
    addresses, store = [], StudyRuns.store

    def watching_store(*arguments):
        addresses.append(listening_addresses())
        store(*arguments)

    expected = study(tmp_path / "here", add=[Wind])
    monkeypatch.setattr(StudyRuns, "store", watching_store)
    assert study(tmp_path / "ray", add=[Wind], backend="ray") == expected
    assert addresses[0] == {"127.0.0.1"}


def test_two_nodes_without_a_shared_folder_survive_the_death_of_one(tmp_path, private_ray):
    shutil.copy(ROOT / "examples" / "custom_layer.py", tmp_path / "gusts.py")
    (home := tmp_path / "home").mkdir()
    environment = os.environ | private_environment(home)
    environment |= {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"}
    environment["MPLCONFIGDIR"] = pytest.importorskip("matplotlib").get_cachedir()
    script = [sys.executable, ROOT / "tests" / "experiments" / "two_nodes.py"]
    subprocess.run(script, cwd=tmp_path, env=environment, check=True, timeout=300)

    report = json.loads((tmp_path / "report.json").read_text())
    assert report["summary"] == study(tmp_path / "here", add=[Wind])
    assert report["addresses"] == ["127.0.0.1"]
    assert [len(list(tmp_path.glob(f"{node}/run-*"))) for node in ("head", "doomed")] == [2, 1]


def test_the_address_local_gets_the_private_cluster(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    monkeypatch.setitem(sys.modules, "ray", None)  # so that no mistake can start one here
    monkeypatch.setattr(_workers, "_on_a_local_cluster", lambda *_: iter(["private"]))
    assert list(_workers.with_ray([], None, ())) == ["private"]
