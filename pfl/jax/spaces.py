"""Spaces with the constructors, attributes and methods of gymnax's."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp


@dataclass(eq=False)
class Discrete:
    n: int
    shape, dtype = (), jnp.int32

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.randint(key, (), 0, self.n, self.dtype)

    def contains(self, x: Any) -> jax.Array:
        return jnp.logical_and(x >= 0, x < self.n)


@dataclass(eq=False)
class Box:
    low: Any
    high: Any
    shape: tuple[int, ...]
    dtype: Any = jnp.float32

    def sample(self, key: jax.Array) -> jax.Array:
        share, whole = jax.random.uniform(key, self.shape), jnp.issubdtype(self.dtype, jnp.integer)
        # As a mixture, since `high - low` may overflow.
        value = (1 - share) * self.low + share * (jnp.asarray(self.high, float) + whole)
        return (jnp.floor(value) if whole else value).clip(self.low, self.high).astype(self.dtype)

    def contains(self, x: Any) -> jax.Array:
        return jnp.all((x >= self.low) & (x <= self.high))


@dataclass(eq=False)
class Dict:
    spaces: dict[str, Any]

    def sample(self, key: jax.Array) -> dict[str, Any]:
        pairs = zip(self.spaces.items(), jax.random.split(key, len(self.spaces)), strict=True)
        return {name: space.sample(own_key) for (name, space), own_key in pairs}

    def contains(self, x: Any) -> jax.Array:
        return jnp.array([space.contains(x[name]) for name, space in self.spaces.items()]).all()
