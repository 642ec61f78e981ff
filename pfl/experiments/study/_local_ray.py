"""Drives a Ray cluster that stays on loopback and contacts nobody.

It reads pickled jobs from its input, and writes each pickled result to its output.

It is a process of its own, as `ray.init` in the study's process is worse: Ray reads the loopback
setting only on import, a second private cluster fails to start there, and Ray's agents outlive a
killed study by a minute.
"""

import _thread
import os
import pickle
import signal
import site
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from pfl.experiments.study._workers import on_the_cluster


def private_environment(home: Path) -> dict[str, str]:
    """The variables that keep Ray to itself, given an empty folder to stand in for the home.

    By default it listens on every interface. And even with usage statistics off, it asks the cloud
    providers' metadata addresses where it is, unless it finds a cluster config in the home folder.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # some heads report that the statistics are off
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: loopback only
    }


def main() -> None:
    jobs, workers = pickle.load(sys.stdin.buffer)
    results = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that no print lands among the results
    threading.Thread(target=_interrupt_at_end_of_input, daemon=True).start()
    with tempfile.TemporaryDirectory() as home, open(results, "wb") as output:
        if "ray" in sys.modules:
            raise SystemExit("Ray was imported at start-up, so it cannot be kept on loopback")
        os.environ.update(private_environment(Path(home)))
        import ray

        try:
            # Where it finds a TPU, Ray asks the metadata address about it.
            ray.init("local", num_cpus=workers, resources={"TPU": 0}, include_dashboard=False)
            for result in on_the_cluster(jobs):
                pickle.dump(result, output)
                output.flush()
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            ray.shutdown()


def _interrupt_once(*_: object) -> None:
    """Ctrl-C both signals us and closes our input. The second must not cut the shutdown short."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


def _interrupt_at_end_of_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    _thread.interrupt_main()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, _interrupt_once)
    with suppress(KeyboardInterrupt, BrokenPipeError):
        main()
