"""A lake that several agents share, as a PettingZoo environment.

`parallel_env`, `env` and `raw_env` take the same arguments: see `parallel_env`. So does
`vector_env`, after the number of lakes.
"""

from typing import Any

import pettingzoo
from gymnasium.error import ResetNeeded
from pettingzoo.utils import OrderEnforcingWrapper
from pettingzoo.utils.conversions import parallel_to_aec_wrapper

from pfl.core import checks
from pfl.multi_agent.parallel import SharedLake as parallel_env
from pfl.multi_agent.vector import SharedLakes as vector_env

__all__ = ["env", "parallel_env", "raw_env", "vector_env"]


class raw_env(parallel_to_aec_wrapper):
    """The turn-by-turn (AEC) form. Everyone moves once the last agent has chosen."""

    metadata = parallel_env.metadata

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(parallel_env(*args, **kwargs))

    def step(self, action: Any) -> None:
        if not getattr(self, "agents", None):
            raise ResetNeeded("no agent is playing; call reset() before step()")
        # Checked on the agent's own turn, so that a bad action costs nobody theirs.
        agent = self.agent_selection
        if not (self.terminations[agent] or self.truncations[agent]):
            checks.action(action, f"the action of {agent}")
        elif action is not None:
            checks.refuse(f"the action of {agent}", action, "None, as it has finished")
        super().step(action)


def env(*args: Any, **kwargs: Any) -> pettingzoo.AECEnv[str, Any, Any]:
    """`raw_env` inside PettingZoo's check that `reset` comes first."""
    return OrderEnforcingWrapper(raw_env(*args, **kwargs))


pettingzoo.register("aec", "pfl/shared_lake-v0", entry_point="pfl.shared_lake_v0:env")
pettingzoo.register("parallel", "pfl/shared_lake-v0", entry_point="pfl.shared_lake_v0:parallel_env")
