"""Running `pfl llm` as a process of its own, to stop it or to fill its disk."""

import json
import os
import signal
import subprocess
import sys
import time

_LIMITED = """
import resource, sys
from pfl.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv.pop(1)),) * 2)
sys.dont_write_bytecode = True
main()
"""


def start(*arguments, file_limit=None):
    program = ["-m", "pfl"] if file_limit is None else ["-c", _LIMITED, str(file_limit)]
    return subprocess.Popen(
        [sys.executable, *program, "llm", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        # A test run in the background of a shell would pass on that it ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )


def stop_when(condition, process, how):
    """Returns what the process printed."""
    try:
        deadline = time.monotonic() + 300
        while not condition():
            assert process.poll() is None, process.stdout.read()
            assert time.monotonic() < deadline
            time.sleep(0.005)
        process.send_signal(how)
        return process.communicate(timeout=120)[0]
    finally:
        process.kill()


def whole_lines(path):
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]
