"""Our speed over the last release's, on Linux: `python -m benchmarks.against_release [WORD ...]`.

The two take turns on one core and count their own CPU time, so a slow spell hits both alike.
Run `make bench` once first, which unpacks the release. Rows that it cannot run are left out.
"""

import json
import multiprocessing
import os
import statistics
import sys
import time
from typing import Any

SECONDS = 8


def contend(name: str, arguments: str, path: str, ready: Any, rate: Any) -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    sys.path.insert(0, path)
    from benchmarks import cases

    try:
        getattr(cases, name)(**json.loads(arguments))  # so that imports are not counted
    except (AttributeError, TypeError, ValueError):
        rate.value = 0
        return
    finally:
        ready.wait()
    rates, began = [], time.perf_counter()
    while time.perf_counter() - began < SECONDS:
        rates.append(getattr(cases, name)(**json.loads(arguments)))
    rate.value = statistics.mean(rates)


def main() -> None:
    from benchmarks.rows import RATIOS
    from benchmarks.run import PEERS, ROOT
    from benchmarks.timing import CPU_TIME

    if not (release := PEERS / "released").exists():
        raise SystemExit(f"{release} is missing; `make bench` installs it")
    os.environ.update({CPU_TIME: "1", "SDL_VIDEODRIVER": "dummy"})
    spawn = multiprocessing.get_context("spawn")
    for case, label in reversed({row.ours: row.label for row in reversed(RATIOS)}.items()):
        if not any(word.lower() in label.lower() for word in sys.argv[1:] or [""]):
            continue
        ready, rates = spawn.Barrier(2), (spawn.Value("d"), spawn.Value("d"))
        sides = [
            spawn.Process(target=contend, args=(case.name, case.arguments, str(path), ready, rate))
            for path, rate in zip((ROOT, release), rates, strict=True)
        ]
        for side in sides:
            side.start()
        for side in sides:
            side.join()
        if rates[1].value:
            print(f"{rates[0].value / rates[1].value:5.2f}×  {label}", flush=True)


if __name__ == "__main__":
    main()
