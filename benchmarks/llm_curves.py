"""Draws several training runs in one picture.

python benchmarks/llm_curves.py PICTURE.png RUN_FOLDER...
"""

import json
import sys
from pathlib import Path

from pfl.llm.training._plot import draw_curves

if __name__ == "__main__":
    picture, *folders = map(Path, sys.argv[1:])
    runs = {}
    for folder in folders:
        summary = json.loads((folder / "summary.json").read_text())
        lines = (folder / "metrics.jsonl").read_text().splitlines()
        runs[f"seed {summary['seed']}"] = [json.loads(line) for line in lines]
    draw_curves(runs, summary).savefig(picture, dpi=100)
