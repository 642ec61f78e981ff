"""Stops a real command in the ways that life does."""

import os
import resource
import signal
import subprocess
import sys
import time

from tests.support import command


def in_small_shards(*arguments):
    """The command, saving often enough that a short job can be stopped midway."""
    small_shards = "c.collect.experiments.datasets._collect._SHARD_EPISODES = 50"
    code = f"import pfl.cli as c; {small_shards}; c.main()"
    return [sys.executable, "-c", code, *map(str, arguments)]


def stop_when(ready, how, *arguments, program=command):
    """Sends a signal to the command and its workers once `ready()` holds."""
    process = subprocess.Popen(
        program(*arguments),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    deadline = time.monotonic() + 300
    while not ready() and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.01)
    assert process.poll() is None, process.communicate()[1]
    os.killpg(process.pid, how)
    errors = process.communicate(timeout=120)[1]
    assert process.returncode != 0
    return errors


def file_size_limit(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
