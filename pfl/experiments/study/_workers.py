"""Runs jobs on this machine's cores or on a Ray cluster, and yields results as they come."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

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
    packed, connected = _packed(jobs, modules), sys.modules.get("ray")
    # To Ray, "local" means a new cluster with its own defaults, which are not private.
    is_named = os.environ.get("RAY_ADDRESS", "") not in ("", "local")
    if not (is_named or (connected and connected.is_initialized())):
        yield from _on_a_local_cluster(packed, workers)
        return
    import ray

    if workers is not None:
        raise ValueError("workers has no effect on a running Ray cluster, which uses all its CPUs")
    with ExitStack() as cleanup:
        if not ray.is_initialized():
            ray.init(os.environ["RAY_ADDRESS"])
            cleanup.callback(ray.shutdown)
        yield from on_the_cluster(packed)


def on_the_cluster(packed: Sequence[bytes]) -> Results:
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


def _on_a_local_cluster(packed: Sequence[bytes], workers: int | None) -> Results:
    """The driver stops its cluster when its input closes, as it does even if we are killed."""
    command = [sys.executable, "-m", "pfl.experiments.study._local_ray"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as driver:
        assert driver.stdin is not None
        assert driver.stdout is not None
        try:
            pickle.dump((packed, workers), driver.stdin)
            driver.stdin.flush()
            for _ in packed:
                yield pickle.load(driver.stdout)
        except (EOFError, BrokenPipeError):
            raise RuntimeError("the local Ray cluster stopped; its message is above") from None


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
