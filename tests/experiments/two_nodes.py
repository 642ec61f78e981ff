"""Runs a study on two Ray nodes of this machine, and kills one of them in the middle of a run.

It is a process of its own, with the environment that keeps Ray on loopback. Each node works in a
folder of its own, and the layer's file is gone before the first job is sent.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

from tests.experiments.studies import leaning, listening_addresses, study

ROOT = Path.cwd()


def marking(make_env, seed, steps):
    """Leaves a mark in its node's folder. On the doomed node it never ends."""
    Path(f"run-{time.time_ns()}").touch()
    if Path.cwd().name == "doomed":
        time.sleep(600)
    while not Path("../doomed/killed").exists():
        time.sleep(0.05)
    return leaning(make_env, seed, steps)


def node_in(cluster, name, **arguments):
    (ROOT / name).mkdir()
    os.chdir(ROOT / name)
    return cluster.add_node(resources={"TPU": 0}, object_store_memory=80 * 2**20, **arguments)


def kill_once_busy(cluster, node, report):
    while not list(ROOT.glob("doomed/run-*")):
        time.sleep(0.05)
    report["addresses"] = sorted(listening_addresses())
    cluster.remove_node(node, allow_graceful=False)
    (ROOT / "doomed" / "killed").touch()


def main():
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    import ray
    from ray.cluster_utils import Cluster

    cluster, report = Cluster(), {}
    try:
        node_in(cluster, "head", include_dashboard=False)
        os.chdir(ROOT)
        ray.init(cluster.address)  # now, or the driver might join the node that is to die
        doomed = node_in(cluster, "doomed")
        os.chdir(ROOT)
        sys.path.append(str(ROOT))
        import gusts

        os.remove(gusts.__file__)
        threading.Thread(target=kill_once_busy, args=(cluster, doomed, report), daemon=True).start()
        report["summary"] = study(
            "study", add=[gusts.Wind], learner=marking, backend="ray", workers=None
        )
        Path("report.json").write_text(json.dumps(report))
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    main()
