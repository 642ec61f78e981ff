"""Runs jobs on this machine's cores or on a Ray cluster, and yields results as they come."""

import os
import site
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from pfl._io.extras import require

Job = Callable[[], Any]


def with_joblib(jobs: Sequence[Job], workers: int | None) -> Iterator[Any]:
    require("sb3", "joblib")
    import joblib

    count = min(workers or joblib.cpu_count(), len(jobs))
    yield from joblib.Parallel(count, return_as="generator_unordered")(
        joblib.delayed(job)() for job in jobs
    )


def with_ray(jobs: Sequence[Job], workers: int | None) -> Iterator[Any]:
    """Uses the cluster that Ray is connected to, or that RAY_ADDRESS names, or a local one."""
    require("ray", "ray")
    import ray

    with ExitStack() as cleanup:
        if not ray.is_initialized():
            if "RAY_ADDRESS" in os.environ:
                ray.init()
            else:
                cleanup.enter_context(_private_machine())
                ray.init("local", num_cpus=workers, include_dashboard=False)
            cleanup.callback(ray.shutdown)
        call: Any = ray.remote(num_cpus=1)(lambda job: job())
        pending = [call.remote(job) for job in jobs]
        while pending:
            (finished,), pending = ray.wait(pending)
            yield ray.get(finished)


@contextmanager
def _private_machine() -> Iterator[None]:
    """Keeps a local Ray cluster on loopback, and from contacting anyone.

    By default it listens on every interface. And even with usage statistics off, it asks the cloud
    providers' metadata addresses where it is, unless it finds a cluster config in the home folder.
    """
    from ray._private import ray_constants

    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "HOME": home,
            "USERPROFILE": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_USAGE_STATS_ENABLED": "0",
            ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
        }
        with (
            mock.patch.dict(os.environ, environment),
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        ):
            yield


BACKENDS = {"joblib": with_joblib, "ray": with_ray}
