"""Runs jobs on this machine's cores or on a Ray cluster, and yields results as they come."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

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
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if "RAY_ADDRESS" not in os.environ:
        # Ray reads this on import. Without it, a local cluster listens on every interface.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    ours = not ray.is_initialized()
    if ours and "RAY_ADDRESS" in os.environ:
        ray.init()
    elif ours:
        ray.init("local", num_cpus=workers, include_dashboard=False, _node_ip_address="127.0.0.1")
    try:
        call: Any = ray.remote(num_cpus=1)(lambda job: job())
        pending = [call.remote(job) for job in jobs]
        while pending:
            (finished,), pending = ray.wait(pending)
            yield ray.get(finished)
    finally:
        if ours:
            ray.shutdown()


BACKENDS = {"joblib": with_joblib, "ray": with_ray}
