"""Reading a run's folder, and tiny random models with the chat templates of real ones."""

import json
import re
from importlib.resources import files

import pytest

from tests.llm.processes import whole_lines

pytest.importorskip("trl", reason="the llm-train extra is not installed")

import torch
import transformers
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers


def adapter(out):
    weights = load_file(out / "model" / "adapter_model.safetensors")
    return torch.cat([weights[name].flatten() for name in sorted(weights)])


def has_learnt(out):
    """LoRA's second factor starts at 0."""
    weights = load_file(out / "model" / "adapter_model.safetensors")
    return any(weight.any() for name, weight in weights.items() if "lora_B" in name)


def metrics(out):
    return [row | {"seconds": None} for row in whole_lines(out / "metrics.jsonl")]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stop_at(step):
    def ctrl_c(row, last_step):
        if row["step"] == step:
            raise KeyboardInterrupt

    return ctrl_c


def corridors(folder, copies=1, max_steps=3):
    for name, board in (("train", "SFG"), ("test", "SFFG")):
        row = json.dumps({"board": board, "max_steps": max_steps})
        (folder / f"{name}.jsonl").write_text(f"{row}\n" * copies)
    return folder


def tokenizer_with(template):
    """One token per byte, under one of the published templates that TRL ships."""
    text = (files("trl") / "chat_templates" / f"{template}.jinja").read_text(encoding="utf-8")
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<s>",
        eos_token="</s>",
        extra_special_tokens=sorted(set(re.findall(r"<\|\w+\|>|<\w+_of_turn>", text))),
        chat_template=text,
    )


def config_of(family, **changes):
    shape = {"vocab_size": 300, "hidden_size": 16, "num_hidden_layers": 2, "initializer_range": 0.3}
    shape |= {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 32}
    own = {
        "gpt2": {"n_head": 2},
        "gpt_oss": heads | {"num_local_experts": 2, "num_experts_per_tok": 1, "head_dim": 8},
        "lfm2": heads | {"layer_types": ["conv", "full_attention"]},
    }.get(family, heads | {"head_dim": 8})
    if family != "gemma3":
        return transformers.AutoConfig.for_model(family, **shape, **own, **changes)
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 8, "patch_size": 4}
    return transformers.Gemma3Config(
        text_config=shape | own | changes, vision_config=vision, mm_tokens_per_image=4
    )


def random_model(family, **changes):
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config_of(family, **changes)).eval()
