"""Optional dependencies."""

from importlib.util import find_spec


def require(extra: str, *modules: str) -> None:
    """Raises a one-line `ImportError` that says what to install, if a module is missing."""
    for module in modules:
        if find_spec(module) is None:
            raise ModuleNotFoundError(
                f'this needs {module}: run  pip install ".[{extra}]"  in your clone of pfl',
                name=module,
            )
