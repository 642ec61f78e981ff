"""A layer: the hooks of `hooks.py` on a Gymnasium wrapper, whose arguments are live settings."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from itertools import takewhile
from typing import TYPE_CHECKING, Any, ClassVar

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from pfl.core.model.grid import CORE_LETTERS
from pfl.core.stack.hooks import Infos, Observing, State, TilesAndRules
from pfl.core.stack.wrapping import Shortcut, chain, changes_the_task

if TYPE_CHECKING:
    from pfl.core.env import LakeEnv

# Who first claimed each letter and blueprint key, so that an error can name a missing layer.
LETTER_OWNERS: dict[str, str] = {}
ENTRY_OWNERS: dict[str, str] = {}
# A layer's attributes that tie it to its place around a core.
_WRAPPING = ("env", "step", "reset", "_cached_spec")


def _finishing(init: Callable[..., None]) -> Any:
    """Once a layer's outermost constructor has returned, the world takes the layer as it is."""
    signature = inspect.signature(init)

    @wraps(init)
    def finishing(self: Layer, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        if type(self).__init__ is finishing:
            call = signature.bind(self, *args, **kwargs)
            call.apply_defaults()
            given = dict(zip(signature.parameters, call.args, strict=False)) | call.kwargs
            names = list(given)[2:]
            if any(p.kind is p.VAR_POSITIONAL for p in signature.parameters.values()):
                names = list(self._saved_kwargs)
            self._built_with = {name: (given | self._saved_kwargs)[name] for name in names}
            core: Any = self.unwrapped
            core._finish_attaching(self)

    return finishing


class Layer(Shortcut, RecordConstructorArgs, TilesAndRules, State, Observing, Infos):
    """One feature of the lake: a Gymnasium wrapper whose hooks are pure, batch-first functions.

    Wrapping attaches the layer to the core, which runs the hooks. So a layer works in the single,
    vector and multi-agent envs alike, and `P`, Q* and pictures follow from it. Override only the
    hooks that you need, of four roles: `TilesAndRules`, `State`, `Observing` and `Infos`.

    Pass every constructor argument on to `super().__init__(env, ...)` by keyword: it becomes an
    attribute, and is recorded in the env's spec. Assigning that attribute builds the layer again
    with the new value, for use from the next reset on.

    Attributes:
        name: Keys the layer's noise, and orders layers of equal priority. The class's name, unless
            you set it: do that to keep the same lakes after renaming the class.
        priority: Hooks run from low to high, whatever the wrapping order.
    """

    name: ClassVar[str]
    priority: ClassVar[int] = 50
    _built_with: dict[str, Any] | None = None  # the arguments that build it again, once it is built

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if inspect.unwrap(cls.__init__) is cls.__init__ or "__init__" in vars(cls):
            cls.__init__ = _finishing(cls.__init__)  # type: ignore[method-assign]
        if "observe" in vars(cls):
            cls.defines_observation = True
        for letter in cls.letters:
            if not "!" <= letter <= "~" or letter.islower() or letter in CORE_LETTERS + "?,;":
                raise ValueError(
                    f"{cls.__name__}.letters cannot hold {letter!r}: use capital letters, digits "
                    f"or ASCII punctuation, other than {CORE_LETTERS}, '?', ',' and ';'"
                )
            LETTER_OWNERS.setdefault(letter, cls.name)
        if cls.blueprint_key:
            ENTRY_OWNERS.setdefault(cls.blueprint_key, cls.name)

    @_finishing
    def __init__(self, env: gym.Env[Any, Any], **arguments: Any) -> None:
        core: Any = getattr(env, "unwrapped", None)
        if not hasattr(core, "_attach"):
            raise ValueError(f"{self.name} must wrap a pfl.LakeEnv or a stack over one, got {env}")
        between = takewhile(lambda wrapper: not isinstance(wrapper, Layer), chain(env))
        for name in (type(wrapper).__name__ for wrapper in between if changes_the_task(wrapper)):
            raise ValueError(
                f"{self.name} cannot wrap {name}, which changes observations, actions or rewards: "
                f"a layer acts in the core, beneath it. Put {name} outside all the layers"
            )
        RecordConstructorArgs.__init__(self, **arguments)
        Shortcut.__init__(self, env)
        vars(self).update(self._as_attributes(self._saved_kwargs))
        core._attach(self)

    def attached(self, core: LakeEnv) -> None:
        """Called on wrapping. Raise `ValueError` here to refuse the core's settings."""

    @classmethod
    def implements(cls, hook: str) -> bool:
        """Whether this class overrides a hook."""
        return getattr(cls, hook) is not getattr(Layer, hook)

    @property
    def unwrapped(self) -> Any:
        if "env" not in vars(self):
            raise AttributeError(
                f"a hook of {self.name}, or code that holds a World, read the env. Hooks see only "
                "their arguments: note what else they need in `attached`"
            )
        return self.env.unwrapped

    def __str__(self) -> str:
        return super().__str__() if "env" in vars(self) else f"<{type(self).__name__}>"

    def __setattr__(self, name: str, value: Any) -> None:
        if self._built_with is None or not self._is_read_by_hooks(name):
            super().__setattr__(name, value)
        elif "env" not in vars(self):
            raise AttributeError(
                f"a hook, or code that holds a World, changed self.{name} of {self.name}. "
                "Hooks are pure and a World is immutable: use env.set_wrapper_attr"
            )
        elif name in self._saved_kwargs:
            self.unwrapped.change({f"{self.name}.{name}": value})
        else:
            raise AttributeError(
                f"assigning {name} would not reach the hooks of {self.name}. Make it an argument "
                "of the constructor, and pass it on to super().__init__"
            )

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # the constructor's arguments

    def _is_read_by_hooks(self, name: str) -> bool:
        if name in self._saved_kwargs:
            return name not in _WRAPPING
        if "env" not in vars(self) or name.startswith("_") or hasattr(gym.Wrapper, name):
            return False
        if self._overrides("step") or self._overrides("reset"):  # its own loop may keep counts
            return False
        if isinstance(getattr(type(self), name, None), property) or name in _WRAPPING:
            return False
        copies = (layer for layer in self.unwrapped.world.layers if layer.name == self.name)
        return any(hasattr(copy, name) for copy in copies)

    def _apart(self) -> Layer:
        """A copy that wraps nothing, for a world to hold: it keeps no env alive."""
        layer = object.__new__(type(self))
        vars(layer).update(self._own_attributes())
        return layer

    def _follow(self, arguments: Mapping[str, Any], successor: Layer | None) -> None:
        """Makes this wrapper read as the layer that has taken its place, or else as `arguments`."""
        if successor is None:
            vars(self).update(self._as_attributes(arguments), _saved_kwargs=dict(arguments))
        else:
            wrapping = {k: v for k, v in vars(self).items() if k in _WRAPPING}
            vars(self).clear()
            vars(self).update(successor._own_attributes() | wrapping)

    def _own_attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _WRAPPING}

    def _as_attributes(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """An argument named like a method, such as `step`, must not replace it."""
        return {k: v for k, v in arguments.items() if not callable(getattr(type(self), k, None))}


def arguments_of(layer: Layer) -> dict[str, Any]:
    """A layer's constructor arguments, as its spec records them."""
    return dict(layer._saved_kwargs)


def wrap_like(layer: Layer, env: gym.Env[Any, Any], changes: Mapping[str, Any]) -> Layer:
    """`env` in a new layer of the same class and arguments, but for `changes`."""
    arguments = {**(layer._built_with or {}), **changes}
    try:
        inspect.signature(type(layer)).bind(env, **arguments)
    except TypeError as error:
        raise ValueError(f"the constructor of {layer.name} {error}") from None
    return type(layer)(env, **arguments)
