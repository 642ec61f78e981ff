"""pfl's taskset for verifiers, which finds a plug-in only under a top-level name: `pfl-lake`."""

from pfl.llm.verifiers_plugin import LakeTaskset, TextEnv

__all__ = ["LakeTaskset", "TextEnv"]
