"""Old task rows and evaluations of LLM agents."""

from pfl._io.migrations._steps import Format

EVALUATION = Format("pfl-llm-evaluation", 2)
