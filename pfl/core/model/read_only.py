"""Views of the model that read like lists, dicts and arrays, and refuse edits. Copies are plain."""

from typing import Any, NoReturn

import numpy as np

from pfl.core.model.grid import Array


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


class _ReadOnlyArray(np.ndarray[Any, Any]):
    """It differs from any frozen array only in its error."""

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self.flags.writeable:
            refuse_edit("this array", ValueError)
        super().__setitem__(key, value)

    def __array_wrap__(self, array: Array, context: Any = None, scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else np.asarray(array)

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()

    def __deepcopy__(self, memo: Any) -> Any:
        return np.array(self)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def copy(self, order: Any = "C") -> Any:
        return np.array(self, order=order)


def read_only(array: Array) -> Array:
    view = array.view(_ReadOnlyArray)
    view.flags.writeable = False
    return view
