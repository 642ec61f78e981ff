"""Old LLM training runs, and the cards of their models."""

from pfl._io.migrations._steps import Format

TRAINING = Format("pfl-llm-training", 2)
AGENT_CARD = Format("pfl-llm-agent", 2)
