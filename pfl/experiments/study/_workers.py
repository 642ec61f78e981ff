"""Runs jobs on this machine's cores or on a Ray cluster, and yields results as they come."""

import os
import pickle
import shutil
import site
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import cloudpickle

Job = Callable[[], Any]
Results = Generator[Any, None, None]


def with_joblib(jobs: Sequence[Job], workers: int | None, modules: Iterable[ModuleType]) -> Results:
    import joblib

    if (count := min(workers or joblib.cpu_count(), len(jobs))) == 1:
        yield from (job() for job in jobs)
        return
    pool = joblib.Parallel(
        count,
        batch_size=1,
        return_as="generator_unordered",
        initializer=_exit_with,
        initargs=(os.getpid(),),
    )
    results = pool(joblib.delayed(_unpack_and_run)(job) for job in _packed(jobs, modules))
    try:
        for result in results:  # noqa: UP028  # `yield from` would close it, and joblib would warn
            yield result
    finally:
        with warnings.catch_warnings(action="ignore"):
            results.close()


def with_ray(jobs: Sequence[Job], workers: int | None, modules: Iterable[ModuleType]) -> Results:
    """Uses the cluster that Ray is connected to, or that RAY_ADDRESS names, or a local one."""
    import ray

    packed, address = _packed(jobs, modules), os.environ.get("RAY_ADDRESS", "")
    with ExitStack() as cleanup:
        # To Ray, "local" means a new cluster with its own defaults, which are not private.
        if not ray.is_initialized() and address in ("", "local"):
            cleanup.enter_context(_private_cluster(workers))
        elif workers is not None:
            raise ValueError("workers has no effect on a running Ray cluster, which uses all CPUs")
        elif not ray.is_initialized():
            ray.init(address)
            cleanup.callback(ray.shutdown)
        yield from _on_the_cluster(packed)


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


@contextmanager
def _private_cluster(workers: int | None) -> Iterator[None]:
    import ray

    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.dict(os.environ, private_environment(Path(home)), PYTHONPATH=paths),
        # This process read the variable for it on import. Should the name go, no cluster starts.
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Where it finds a TPU, Ray asks the metadata address about it.
        ray.init("local", num_cpus=workers, resources={"TPU": 0}, include_dashboard=False),
    ):
        yield


def _on_the_cluster(packed: Sequence[bytes]) -> Results:
    """Ray runs a job again elsewhere if its node dies."""
    import ray

    call: Any = ray.remote(num_cpus=1)(_unpack_and_run)
    pending = [call.remote(job) for job in packed]
    try:
        while pending:
            finished, pending = ray.wait(pending, timeout=1)  # which lets an interrupt through
            yield from ray.get(finished)
    except ray.exceptions.RayError as error:
        raise RuntimeError(f"Ray could not finish a run: {error}") from error
    finally:
        for job in pending:
            ray.cancel(job, force=True)


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """A temporary folder that also goes when its worker is orphaned."""
    return tempfile.TemporaryDirectory(prefix=_scratch_prefix())


def _scratch_prefix() -> str:
    return f"pfl-run-{os.getpid()}-"


def _packed(jobs: Sequence[Job], modules: Iterable[ModuleType]) -> list[bytes]:
    """The user's own modules travel with the jobs, as a worker may lack them or hold old ones."""
    registered = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as cleanup:
        for module in modules:
            if module.__name__ not in registered:
                cloudpickle.register_pickle_by_value(module)
                cleanup.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return [cloudpickle.dumps(job) for job in jobs]
        except (pickle.PicklingError, TypeError) as error:
            raise ValueError(f"your code cannot go to a worker ({error}); use one worker") from None


def _unpack_and_run(job: bytes) -> Any:
    return pickle.loads(job)()


def _exit_with(parent: int) -> None:
    """Ends this worker when the study does, which after `kill -9` cannot tell it to."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        with suppress(OSError):
            for folder in Path(tempfile.gettempdir()).glob(_scratch_prefix() + "*"):
                shutil.rmtree(folder)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


BACKENDS = {"joblib": with_joblib, "ray": with_ray}
