"""The preset's settings, from a config file, a map file and `name=value` pairs."""

import typing
from collections.abc import Iterable, Mapping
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
    configured = {} if config is None else _config_settings(read_config(config), config)
    settings = dict(configured)
    if map_file is not None:
        settings["fixed_map"] = load_map(map_file)
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            checks.refuse("--set", pair, "name=value, such as mirror_prob=0.3")
        name, text = name.strip(), text.strip()
        value = parse_document(text, ".yaml", f"--set {name}") if text[:1] in "[{" else text
        settings[name] = typed_setting(name, value)
    if config is not None:
        _check_ranges(settings, configured, config)
    return settings


def read_config(path: Path) -> dict[str, Any]:
    """A TOML, YAML or JSON file of names and values."""
    document = read_document(path)
    if not isinstance(document, dict | None):
        raise ValueError(f"{path} must hold names and values, such as mirror_prob and 0.3")
    return {str(name).strip(): value for name, value in (document or {}).items()}


def _config_settings(config: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Checks and types lake settings read from `path`. Errors name the line."""
    settings = {}
    for name, value in config.items():
        try:
            settings[name] = typed_setting(name, value)
        except ValueError as error:
            raise ValueError(f"{locate(path, name)}: {error}") from None
    return settings


def typed_setting(name: str, value: Any) -> Any:
    """Converts a value to the type that the preset declares for `name`."""
    if name not in _types():
        raise ValueError(checks.unknown_name("setting", name, _types()))
    types = _types()[name]
    if values.is_none(value) and (type(None) in types or Any in types):
        return None
    if Any in types:
        return as_blueprint(value, name)
    if list[int] in types and isinstance(value, str) and "," in value:
        checks.refuse(name, value, "a flat index (row * width + col), or a list such as [9, 14]")
    if list[int] in types and isinstance(value, list):
        return [values.to_int(name, item) for item in value]
    if bool in types and not (int in types and str(value).strip()[:1].isdigit()):
        return values.to_bool(name, value)
    if name == "max_episode_steps":
        return checks.integer(name, values.to_int(name, value), 1)
    if int in types:
        return values.to_int(name, value)
    if float in types:
        return values.to_float(name, value)
    return value.strip().lower() if isinstance(value, str) else value


def _check_ranges(settings: dict[str, Any], configured: dict[str, Any], path: Path) -> None:
    """Adds the line to an error about a configured value. Other errors wait for the command."""
    try:
        make_preset(**settings)
    except ValueError as error:
        name = str(error).partition(" must be ")[0]
        if name in configured and configured[name] == settings[name]:
            raise ValueError(f"{locate(path, name)}: {error}") from None


@cache
def _types() -> dict[str, tuple[Any, ...]]:
    hints = typing.get_type_hints(ProceduralFrozenLakeEnv.__init__)
    types = {name: typing.get_args(hints[name]) or (hints[name],) for name in setting_names()}
    del types["render_mode"]  # each command chooses its own
    return {**types, "max_episode_steps": (int,)}
