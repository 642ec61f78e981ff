"""The preset's settings, from a config file, a map file and `name=value` pairs."""

import typing
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from pfl._io import values
from pfl._io.documents import locate, parse_document, read_document
from pfl._io.maps import as_blueprint, load_map
from pfl.core import checks
from pfl.preset import ProceduralFrozenLakeEnv, make_preset, setting_names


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
    if name not in _hints():
        raise ValueError(checks.unknown_name("setting", name, _hints()))
    types = typing.get_args(_hints()[name]) or (_hints()[name],)
    if values.is_none(value) and (type(None) in types or Any in types):
        return None
    if Any in types:
        return as_blueprint(value, name)
    if list[int] in types and isinstance(value, str) and "," in value:
        checks.refuse(name, value, "a flat index (row * width + col), or a list such as [9, 14]")
    if list[int] in types and isinstance(value, list):
        return [values.to_int(name, item) for item in value]
    if name == "max_episode_steps":
        return checks.integer(name, values.to_int(name, value), 1)
    word = value.strip().lower() if isinstance(value, str) else value
    return values.convert(name, value, _hints()[name], word)


@cache
def _hints() -> dict[str, Any]:
    hints = typing.get_type_hints(ProceduralFrozenLakeEnv.__init__)
    names = [name for name in setting_names() if name != "render_mode"]  # each command has its own
    return {name: hints[name] for name in names} | {"max_episode_steps": int}
