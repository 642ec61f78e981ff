"""The preset's settings, from a config file, a map file and `name=value` pairs."""

import re
import typing
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from pfl._io import values
from pfl._io.documents import locate, parse_document, read_document
from pfl._io.maps import as_blueprint, load_map
from pfl.core import checks
from pfl.preset import ProceduralFrozenLakeEnv, make_preset, setting_names

_FILE_NAME = re.compile(r".{1,4096}\.[A-Za-z]{2,5}")


def gather_settings(
    config: Path | None = None, pairs: Iterable[str] = (), map_file: Path | None = None
) -> dict[str, Any]:
    """Later sources win: the config, then the map file, then the pairs."""
    configured = {} if config is None else read_config(config, typed_setting)
    settings = dict(configured)
    if map_file is not None:
        settings["fixed_map"] = load_map(map_file)
    for name, text in values.split_pairs("--set", pairs, "mirror_prob=0.3"):
        value = parse_document(text, ".yaml", f"--set {name}") if text[:1] in "[{" else text
        settings[name] = typed_setting(name, value)
    if config is not None:
        try:
            make_preset(**settings)  # it alone knows the ranges
        except ValueError as error:  # one that is not about the config waits for the command
            name = str(error).partition(" must be ")[0]
            if name in configured and configured[name] == settings[name]:
                raise ValueError(f"{locate(config, name)}: {error}") from None
    return settings


def read_config(path: Path, typed: Callable[[str, Any], Any]) -> dict[str, Any]:
    """A TOML, YAML or JSON file of names and values, each passed through `typed`."""
    document = read_document(path)
    if not isinstance(document, dict | None):
        raise ValueError(f"{path} must hold names and values, such as mirror_prob and 0.3")
    config = {str(name).strip(): value for name, value in (document or {}).items()}
    for name, value in config.items():
        try:
            config[name] = typed(name, value)
        except ValueError as error:
            raise ValueError(f"{locate(path, name)}: {error}") from None
    return config


def typed_setting(name: str, value: Any) -> Any:
    """Converts a value to the type that the preset declares for `name`."""
    if (hint := _hints().get(name)) is None:
        raise ValueError(checks.unknown_name("setting", name, _hints()))
    kinds = typing.get_args(hint) or (hint,)
    if values.is_none(value) and (type(None) in kinds or Any in kinds):
        return None
    if Any in kinds:
        return _blueprint(name, value, "Give a map file with --map {}")
    if name == "max_episode_steps":
        return checks.integer(name, values.to_int(name, value), 1)
    if list[int] in kinds and isinstance(value, str) and "," in value and value[0] != "[":
        checks.refuse(name, value, "a flat index (row * width + col), or a list such as [9, 14]")
    if isinstance(value, str) and (inside := re.fullmatch(r"\s*[\[(](.*)[])]\s*", value)):
        value = parse_document(f"[{inside[1]}]", ".yaml", name)  # a list in a table's cell
    if Sequence[Any] in kinds:
        return _lakes(name, value)
    word = value.strip().lower() if isinstance(value, str) else value
    typed = values.convert(name, word, hint, word)
    if bool in kinds and type(typed) not in (bool, int):
        make_preset(**{name: typed})  # it alone knows the words beside True and False
    return typed


def _lakes(name: str, items: Any) -> list[Any]:
    """Lake numbers and maps."""
    if not isinstance(items, list | tuple):
        checks.refuse(name, items, "a list in brackets, such as [9, 14]")
    return [
        _blueprint(f"{name}[{place}]", item, "Write out what {} holds in its place")
        if isinstance(item, dict | list) or (isinstance(item, str) and re.search("[A-Za-z]", item))
        else values.to_int(name, item)
        for place, item in enumerate(items)
    ]


def _blueprint(name: str, value: Any, advice: str) -> dict[str, Any]:
    try:
        return as_blueprint(value, name)
    except ValueError:
        if isinstance(value, str) and _FILE_NAME.fullmatch(file := value.strip()):
            raise ValueError(
                f"{name} takes a board or a blueprint, not a file's name. {advice.format(file)}"
            ) from None
        raise


@cache
def _hints() -> dict[str, Any]:
    hints = typing.get_type_hints(ProceduralFrozenLakeEnv.__init__)
    names = [name for name in setting_names() if name != "render_mode"]  # each command has its own
    return {name: hints[name] for name in names} | {"max_episode_steps": int}
