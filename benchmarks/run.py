"""Measures the rows of benchmarks/rows.py, and prints the tables of docs/performance.md."""

import argparse
import json
import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.rows import RATIOS, SCALES, Case, Ratio, Scale
from benchmarks.timing import CPU_TIME

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "performance.md"
PEERS = ROOT / ".bench"  # made by `make bench`: the peers pin other versions of our dependencies
SPEED = """| Work | pfl, per second | Peer | Peer, per second | Ratio |
|---|--:|---|--:|--:|"""
SCALE = "| Scale | Measured |\n|---|---|"

failed: set[Case] = set()


def measure(case: Case) -> Any:
    """What the case returns in a process of its own. If it fails, it says why and gives None."""
    python = PEERS / "bin" / "python" if case.module == "peers" else Path(sys.executable)
    paths = [ROOT] if case.folder is None else [PEERS / case.folder, ROOT]
    if missing := [path for path in (python, *paths) if not path.exists()]:
        problem = f"{missing[0]} is missing; `make bench` installs it"
    else:
        done = subprocess.run(
            [python, "-P", "-m", f"benchmarks.{case.module}", case.name, case.arguments],
            env=os.environ
            | {"PYTHONPATH": os.pathsep.join(map(str, paths)), "SDL_VIDEODRIVER": "dummy"},
            capture_output=True,
            text=True,
        )
        if not done.returncode:
            return json.loads(done.stdout.splitlines()[-1])
        problem = done.stderr
    failed.add(case)
    print(f"{case.name} {case.arguments} failed: {problem}", file=sys.stderr)
    return None


def rounded(value: float) -> str:
    value = float(f"{value:.3g}")
    return f"{value:,.0f}" if value >= 100 else f"{value:g}"


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def ratio_lines(rows: list[Ratio], laps: int) -> list[str]:
    """Goes through all cases several times, since a shared machine has slow spells."""
    best = {side: 0.0 for row in rows for side in (row.ours, row.theirs)}
    for lap in range(laps):
        for case in best:
            if lap == 0 or best[case] > 1:  # one that takes many seconds is steady enough
                best[case] = max(best[case], measure(case) or 0.0)
    return [
        line(
            *(label, rounded(best[ours]), peer, rounded(best[theirs])),
            f"{rounded(best[ours] / best[theirs])}×",
        )
        for label, ours, peer, theirs in rows
        if not failed & {ours, theirs}
    ]


def scale_lines(rows: list[Scale]) -> list[str]:
    lines = []
    for label, template, cases, derive in rows:
        if None not in (answers := [measure(case) for case in cases]):
            figures = [x for one in answers for x in (one if isinstance(one, list) else [one])]
            lines.append(line(label, template.format(*map(rounded, derive(*figures)))))
    return lines


def updated(page: str, header: str, lines: list[str], order: list[tuple[str, ...]]) -> str:
    """The page with `lines` in its table. A row is known by its label, and its peer if it has one.

    Rows that were not measured keep their figures, and those that are not in `order` go.
    """
    before, rest = page.split(f"{header}\n")
    table, gap, after = rest.partition("\n\n")
    known = {tuple(row[2:].split(" | ")[:3:2]): row for row in (*table.splitlines(), *lines)}
    return (
        before + "\n".join([header, *(known[key] for key in order if key in known)]) + gap + after
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    parser.add_argument("words", nargs="*", help="keep the rows whose label or peer has one")
    parser.add_argument("--laps", type=int, default=3, help="passes through the rates (3)")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    parser.add_argument("--write", action="store_true", help="put the rows in docs/performance.md")
    options = parser.parse_args()
    if options.laps < 1:
        parser.error("--laps must be at least 1")
    if options.cpu_time:
        os.environ[CPU_TIME] = "1"

    def wanted(*names: str) -> bool:
        return any(word.lower() in name.lower() for word in options.words or [""] for name in names)

    ratios = [row for row in RATIOS if wanted(row.label, row.peer)]
    scales = [row for row in SCALES if wanted(row.label)]
    if not ratios and not scales:
        parser.error(f"no row of benchmarks/rows.py has any of {options.words}")
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "gymnasium"))
    machine = f"{os.cpu_count()} cores, {platform.machine()}"
    print(f"{machine}, Python {platform.python_version()}, {versions}", flush=True)

    def report(header: str, lines: list[str], order: list[tuple[str, ...]]) -> None:
        if lines:
            print("", header, *lines, sep="\n", flush=True)
            if options.write:
                PAGE.write_text(updated(PAGE.read_text("utf-8"), header, lines, order), "utf-8")

    report(SPEED, ratio_lines(ratios, options.laps), [(row.label, row.peer) for row in RATIOS])
    report(SCALE, scale_lines(scales), [(row.label,) for row in SCALES])
    if failed:
        raise SystemExit(f"{len(failed)} measurements failed, and their rows are left out")


if __name__ == "__main__":
    main()
