"""Old LLM training runs, and the cards of their models."""

from pathlib import Path

from pfl._io.migrations._format import CANNOT_GO_ON, Format, Record

TRAINING = Format("pfl-llm-training", 3)
AGENT_CARD = Format("pfl-llm-agent", 2)

# A manifest's entry, if today's rule may give its settings other tasks than it had. It says why.
OTHER_SPLIT = "other_split"

# These versions did not record which settings were left to their defaults.
_MAYBE_DEFAULTS = (
    *("steps", "batch_size", "group_size", "learning_rate", "entropy_bonus"),
    *("eval_size", "eval_every", "optimizer", "text"),
)


@TRAINING.step_from(1)
def _training_from_1(record: Record, path: Path) -> Record:
    implied = {"q_star_weight": 0.0, "optimizer": "adamw"}
    return record | {
        "settings": implied | record["settings"],
        "defaults": implied | {"engine": record["settings"]["engine"]},  # It went by the machine.
        CANNOT_GO_ON: "it wrote prompts and chose number formats by other rules",
    }


@TRAINING.step_from(2)
def _training_from_2(record: Record, path: Path) -> Record:
    settings = record["settings"]
    defaults = {name: settings[name] for name in _MAYBE_DEFAULTS} | record.get("defaults", {})
    if not settings["q_star_weight"]:
        defaults["method"] = "grpo"
    upgraded = record | {
        "settings": settings | {"method": defaults.get("method", "q_star")},
        "defaults": defaults,
        OTHER_SPLIT: "its held-out boards could be training boards with the player elsewhere",
    }
    if not settings["constrained"]:
        upgraded.setdefault(CANNOT_GO_ON, "it played replies that were cut off")
    return upgraded


@AGENT_CARD.step_from(1)
def _card_from_1(record: Record, path: Path) -> Record:
    return record | {"opens_answer": False}
