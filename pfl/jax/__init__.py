"""Any stack as a JAX env, with gymnax's interface: its compiled tables, on the device."""

from pfl._io.extras import require

require("jax", "jax")

from pfl.jax import spaces  # noqa: E402
from pfl.jax._env import Env, State  # noqa: E402
from pfl.jax._export import export  # noqa: E402
from pfl.jax._pool import Params  # noqa: E402

__all__ = ["Env", "Params", "State", "export", "spaces"]
