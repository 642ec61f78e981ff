"""Lists and dicts that refuse edits. Their copies are plain.

Tuples and `MappingProxyType` would not do: `P` must equal Gymnasium's, and go through JSON and
`deepcopy`.
"""

from typing import Any, NoReturn


def refuse_edit(what: str, error: type[Exception] = TypeError) -> NoReturn:
    raise error(
        f"{what} is read-only, since the env would not follow an edit. Edit a copy.deepcopy of it, "
        "or change the env with a fixed_map or a layer: see pfl.Layer.dynamics"
    )


def _refuse(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
    refuse_edit("the lake's model")


class ReadOnlyList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = extend = insert = pop = remove = clear = sort = reverse = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class ReadOnlyDict(dict[Any, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = _refuse
    pop = popitem = clear = update = setdefault = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
