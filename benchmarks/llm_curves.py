"""Draws several training runs on the same tasks in one picture, each under its folder's name.

python benchmarks/llm_curves.py PICTURE.png RUN_FOLDER...
"""

import json
import sys
from pathlib import Path

from pfl._io.figures import save_figure
from pfl.llm.training._plot import draw_curves

if __name__ == "__main__":
    picture, *folders = map(Path, sys.argv[1:])
    runs = {}
    for folder in folders:
        summary = json.loads((folder / "summary.json").read_text())
        lines = (folder / "metrics.jsonl").read_text().splitlines()
        runs[folder.name] = [json.loads(line) for line in lines]
    save_figure(draw_curves(runs, summary), picture, pdf=False)
