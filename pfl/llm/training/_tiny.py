"""A small, randomly initialised chat model, made on the spot."""

import string
from pathlib import Path

import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from pfl.core.model.grid import ACTION_NAMES
from pfl.llm.training._config import short_seed

_END, _UNKNOWN, _PAD = "<|end|>", "<|unknown|>", "<|pad|>"
_ROLES = ["<|system|>", "<|user|>", "<|assistant|>"]
_CHAT_TEMPLATE = (
    "{% for m in messages %}<|{{ m['role'] }}|>{{ m['content'] }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def save_tiny_model(directory: Path, seed: int) -> None:
    """Writes a folder that loads like any other Hugging Face chat model."""
    for part in tiny_model(seed):
        part.save_pretrained(directory)


def tiny_model(seed: int) -> tuple[LlamaForCausalLM, PreTrainedTokenizerFast]:
    tokenizer = _tokenizer()
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=3,
        num_attention_heads=4,
        max_position_embeddings=8192,
        # LoRA leaves embeddings and head frozen, so they must start large enough to be read.
        initializer_range=0.1,
        # Quick rotations, to tell neighbouring tiles apart.
        rope_parameters={"rope_type": "default", "rope_theta": 30.0},
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    torch.manual_seed(short_seed(seed))
    return LlamaForCausalLM(config), tokenizer


def _tokenizer() -> PreTrainedTokenizerFast:
    """One token per tile, digit and direction. All other words are the same unknown token."""
    characters = string.ascii_uppercase + string.digits + string.punctuation + "\n"
    words = [_PAD, _END, _UNKNOWN, *_ROLES, *ACTION_NAMES, *characters]
    vocabulary = {word: token for token, word in enumerate(words)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token=_UNKNOWN))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(
        Regex("[A-Za-z]+|[^ ]"), behavior="removed", invert=True
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token=_END,
        unk_token=_UNKNOWN,
        pad_token=_PAD,
        extra_special_tokens=_ROLES,
        chat_template=_CHAT_TEMPLATE,
    )
