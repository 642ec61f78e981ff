"""Loading a model by name or from a run, and saving what was trained."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from pfl._io.atomic import write_json
from pfl._io.runs import read_versioned

MODEL_FOLDER, TINY_FOLDER = "model", "base"
_CARD, _KIND, _VERSION = "pfl_agent.json", "pfl-llm-agent", 1


def load_model(name: str, dtype: str = "auto") -> tuple[Any, Any]:
    """The model and its tokenizer. A run's adapter is merged into its base."""
    if folder := trained_folder(name):
        base = read_card(folder)["base"]
        model, tokenizer = load_model(str(folder / base) if base == TINY_FOLDER else base, dtype)
        return PeftModel.from_pretrained(model, folder).merge_and_unload(), tokenizer
    if (Path(name) / "run.json").exists():
        raise ValueError(f"{name} holds no trained model yet; run its training to the end first")
    if dtype == "auto":
        fast = torch.cuda.is_available() and torch.cuda.is_bf16_supported()
        dtype = "bfloat16" if fast else "float32"
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model = AutoModelForCausalLM.from_pretrained(
            name, dtype=getattr(torch, dtype), use_safetensors=True, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise ValueError(f"cannot load the model {name!r}: {cause}") from error
    return model, tokenizer


def trained_folder(name: str) -> Path | None:
    """Where the adapter is, if `name` is a finished run or its model folder."""
    folders = Path(name), Path(name) / MODEL_FOLDER
    return next((folder for folder in folders if (folder / _CARD).is_file()), None)


def read_card(folder: Path) -> dict[str, Any]:
    """The adapter's base model, and how it was prompted."""
    return read_versioned(folder / _CARD, _KIND, _VERSION)


def save_trained(model: Any, folder: Path, card: Mapping[str, Any]) -> None:
    model.save_pretrained(folder, save_embedding_layers=False)
    # Last, since its presence says that the rest is whole.
    write_json(folder / _CARD, {"format": _KIND, "version": _VERSION, **card})
