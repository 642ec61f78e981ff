"""Loading a model by name or from a run, and saving what was trained."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from pfl._io.migrations.llm_training import AGENT_CARD

MODEL_FOLDER, TINY_FOLDER = "model", "base"
_CARD = "pfl_agent.json"


def chosen_dtype(dtype: str, device: torch.device) -> torch.dtype:
    """For "auto", bfloat16 only where it is in the hardware, since emulating it is slow."""
    if dtype != "auto":
        return torch.bfloat16 if dtype == "bfloat16" else torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


def load_model(name: str, dtype: torch.dtype, merged: bool = True) -> tuple[Any, Any]:
    """The model and its tokenizer. Merging a run's adapter into its base rounds it to `dtype`."""
    if folder := trained_folder(name):
        base = read_card(folder)["base"]
        model, tokenizer = load_model(str(folder / base) if base == TINY_FOLDER else base, dtype)
        model = PeftModel.from_pretrained(model, folder)
        return model.merge_and_unload() if merged else model, tokenizer
    if (Path(name) / "run.json").exists():
        raise ValueError(f"{name} holds no trained model yet; run its training to the end first")
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model = AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, use_safetensors=True, trust_remote_code=False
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
    return AGENT_CARD.read(folder / _CARD)


def save_trained(model: Any, folder: Path, card: Mapping[str, Any]) -> None:
    model.save_pretrained(folder, save_embedding_layers=False)
    # Last, since its presence says that the rest is whole.
    AGENT_CARD.write(folder / _CARD, card)
