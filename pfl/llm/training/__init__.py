"""Training a Hugging Face chat model on the text lake, with LoRA."""

from pfl._io.extras import require

require("llm-train", "torch", "transformers", "peft", "accelerate", "trl", "matplotlib")

from pfl.llm.training._config import TrainConfig  # noqa: E402
from pfl.llm.training._local_agent import LocalAgent  # noqa: E402
from pfl.llm.training._train import train  # noqa: E402

__all__ = ["LocalAgent", "TrainConfig", "train"]
