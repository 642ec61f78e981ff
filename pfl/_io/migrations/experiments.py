"""Old training runs and studies."""

import csv
import json
import re
from pathlib import Path
from typing import Any

from pfl._io.migrations._format import CANNOT_GO_ON, Format, Record

RUN = Format("pfl-train", 3)
SCORE = Format("pfl-score", 1)
SCORING = Format("pfl-scoring", 1)  # the settings of a later score
STUDY = Format("pfl-ablate", 3)
STUDY_SUMMARY = Format("pfl-ablation-summary", 3)

TOOK_IDLE_SETTINGS = "took_idle_settings"  # an entry of manifests from before they were refused
_OLD_SPLIT = "its training and test lakes were told apart by another rule"
_FIRST_PPO = {
    "hyperparameters": {
        "n_steps": 128,
        "batch_size": 256,
        "n_epochs": 4,
        "learning_rate": 1e-3,
        "gamma": 0.95,
        "gae_lambda": 0.9,
        "ent_coef": 0.01,
    },
    "steps": 400_000,
    "most_envs": 16,
}
# Old folders numbered their defaults. These are where each number's differ from today's.
_DEFAULTS: dict[int, Record] = {1: {"ppo": _FIRST_PPO}, 2: {}}
_FIRST_STUDY_STEPS = 200_000


@RUN.step_from(2)
def _run_from_2(record: Record, path: Path) -> Record:
    settings = record["settings"]
    if curriculum := settings.get("curriculum"):
        settings = settings | {"curriculum": curriculum | {"score": "regret"}}
    defaults = _DEFAULTS[record.get("defaults", 1)]
    return record | {"settings": settings, "defaults": defaults} | _marks(settings)


@STUDY.step_from(1)
def _study_from_1(record: Record, path: Path) -> Record:
    """It listed the first command's seeds, steps and variants, which bind no later one."""
    old = record["settings"]
    settings = {k: v for k, v in old.items() if k not in ("seeds", "steps", "variants")}
    return record | {"settings": settings | {"lake": old["variants"]["base"]}}


@STUDY.step_from(2)
def _study_from_2(record: Record, path: Path) -> Record:
    defaults = _DEFAULTS[edition := record.get("defaults", 1)]
    if edition == 1:
        steps = {"steps": _FIRST_STUDY_STEPS}
        defaults = {a: defaults.get(a, {}) | steps for a in ("ppo", "recurrent-ppo", "a2c", "dqn")}
    record = record | {"defaults": defaults} | _marks(record["settings"])
    # Its test lakes cannot be made again, to see which of them are paired.
    return record | ({"paired": _paired(path.parent)} if CANNOT_GO_ON in record else {})


@STUDY_SUMMARY.step_from(1)
def _summary_from_1(record: Record, path: Path) -> Record:
    manifests = sorted(path.parent.glob("runs/*/run.json"))
    runs = [run.parent.name for run in manifests if json.loads(run.read_bytes())["version"] == 1]
    return record | {"runs": runs}


@STUDY_SUMMARY.step_from(2)
def _summary_from_2(record: Record, path: Path) -> Record:
    """Only the folders' names told which variant a run is of."""
    folders = {}
    for name in (row["variant"] for row in record["variants"]):
        stem = re.sub(r"[^\w.=+]", "-", name.replace(", ", "_"))[:60]
        found = (re.fullmatch(rf"{re.escape(stem)}-seed(\d+)(-.*)?", run) for run in record["runs"])
        if by_seed := {int(match[1]): match[0] for match in found if match}:
            folders[name] = [by_seed[seed] for seed in sorted(by_seed)]
    return record | {"folders": folders}


def _marks(settings: Record) -> Record:
    """Generated lakes, mazes among them, all came through the split."""
    is_fixed = settings["lake"]["core"]["fixed_map"]
    return {TOOK_IDLE_SETTINGS: True} | ({} if is_fixed else {CANNOT_GO_ON: _OLD_SPLIT})


def _paired(study: Path) -> dict[str, list[bool]]:
    """By variant, which lakes its report took as paired. A shared lake's says only how many."""
    if not (study / "summary.json").exists():
        return {}
    summary: Any = json.loads((study / "summary.json").read_bytes())["variants"]
    lakes = json.loads((study / "run.json").read_bytes())["settings"]["test_maps"]
    paired = {v["variant"]: [n >= v["unpaired_lakes"] for n in range(lakes)] for v in summary}
    with (study / "results.csv").open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["lake"] and row["variant"] in paired:
                paired[row["variant"]][int(row["lake"])] = row["paired"] == "True"
    return paired
