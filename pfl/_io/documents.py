"""JSON, TOML and YAML, read as plain values. No document can run code."""

import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

import rapidjson
import tomli
import yaml

from pfl._io.text import read_text
from pfl._io.values import decimal, literal, split_pairs
from pfl.core.limits import MAX_FILE_BYTES, MAX_NESTING

SUFFIXES = (".json", ".toml", ".yaml", ".yml")
MAX_TOML_BYTES = 2**21  # the parser spends a kilobyte on a table
MAX_YAML_VALUES = 2**22  # with aliases written out; a long text counts as several


def read_document(path: Path) -> Any:
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise ValueError(f"{path}: the name must end in one of {', '.join(SUFFIXES)}")
    text = read_text(path, MAX_TOML_BYTES if suffix == ".toml" else MAX_FILE_BYTES)
    if not text.strip():
        raise ValueError(f"{path} is empty")
    return parse_document(text, suffix, str(path))


def parse_document(text: str, suffix: str, source: str) -> Any:
    """Errors name `source`, and the line where there is one."""
    try:
        return _plain({".json": _json, ".toml": _toml}.get(suffix, _yaml)(text))
    except RecursionError:
        raise ValueError(f"{source} is nested more than {MAX_NESTING} levels deep") from None
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def typed_pairs(option: str, pairs: Iterable[str] | None, example: str = "") -> dict[str, Any]:
    """`name=value` pairs whose types we do not know: each value is read as YAML."""
    texts = dict(split_pairs(option, pairs, example))
    return {name: parse_document(texts[name], ".yaml", f"{option} {name}") for name in texts}


def locate(path: Path, key: str) -> str:
    """The file, and the line that sets `key`, for an error message."""
    text = read_text(path)
    pattern = rf"""(?:^|[{{,])[ \t]*+["']?{re.escape(key)}["']?[ \t]*+[:=]"""
    found = re.search(pattern, text, re.MULTILINE)
    return f"{path}: line {text.count(chr(10), 0, found.end()) + 1}" if found else str(path)


def _invalid(language: str, cause: object, text: str, position: int) -> ValueError:
    """Quotes the line, which shows a tab, a no-break space or a Markdown fence."""
    number = text.count("\n", 0, position) + 1
    line = text[text.rfind("\n", 0, position) + 1 :].partition("\n")[0].rstrip()
    quoted = f": {line!r}" if 0 < len(line) <= 100 else ""
    return ValueError(f"line {number} is not valid {language} ({cause}){quoted}")


def _plain(value: Any, depth: int = 0) -> Any:
    if not isinstance(value, dict | list):
        return decimal(str(value)) if isinstance(value, Decimal) else value
    if depth >= MAX_NESTING:
        raise RecursionError
    if isinstance(value, list):
        return [_plain(item, depth + 1) for item in value]
    return {key: _plain(item, depth + 1) for key, item in value.items()}


def _unique(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if isinstance(key, list | dict):
            raise ValueError("a key must be a plain name")
        if key in mapping:
            raise ValueError(f"{key!r} is given twice; keep one")
        mapping[key] = value
    return mapping


class _JsonDecoder(rapidjson.Decoder):
    start_object = list
    end_object = staticmethod(_unique)


def _json(text: str) -> Any:
    numbers = rapidjson.NM_DECIMAL | rapidjson.NM_NAN  # a Decimal keeps the zeros of 1.000
    leniency = rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS
    try:
        return _JsonDecoder(number_mode=numbers, parse_mode=leniency)(text)
    except rapidjson.JSONDecodeError as error:
        place, _, cause = str(error).partition(": ")
        before = text.encode()[: int(place.split()[-1])].decode(errors="ignore")
        raise _invalid("JSON", cause.rstrip("."), text, len(before)) from None


def _toml(text: str) -> Any:
    """Unlike `tomllib`, tomli bounds a key's parts, which cost memory by their square."""
    try:
        return tomli.loads(text, parse_float=decimal)
    except tomli.TOMLDecodeError as error:
        raise _invalid("TOML", error.msg, text, error.pos) from None


class _YamlLoader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    """Types bare values as `--set` does. `SafeLoader` reads 010 as 8, and 1e-3 as text."""

    def construct_scalar(self, node: Any) -> Any:
        return node.value if node.style else literal(node.value)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        return _unique(self.construct_pairs(node, deep))


def _yaml(text: str) -> Any:
    try:
        _check_yaml(text)
        return yaml.load(text, _YamlLoader)
    except yaml.MarkedYAMLError as error:
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise _invalid("YAML", cause, text, getattr(error.problem_mark, "index", 0)) from None
    except yaml.YAMLError as error:
        raise ValueError(str(error).splitlines()[0]) from None


def _check_yaml(text: str) -> None:
    """Refuses tags, deep nesting and aliases that swell the file, before anything is built."""
    size, begun = 0, []
    anchored: dict[str | None, int] = {}
    for event in yaml.parse(text, _YamlLoader):
        if getattr(event, "tag", None):
            raise _invalid("YAML", "tags are not read", text, getattr(event.start_mark, "index", 0))
        if isinstance(event, yaml.AliasEvent):
            size += anchored.get(event.anchor, 1)
        elif isinstance(event, yaml.NodeEvent):
            begun.append((event.anchor, size))
            size += 1 + len(getattr(event, "value", "")) // 64
        if isinstance(event, yaml.ScalarEvent | yaml.CollectionEndEvent):
            anchor, start = begun.pop()
            anchored[anchor] = size - start
        if len(begun) > MAX_NESTING:
            raise RecursionError
        if size > MAX_YAML_VALUES:
            raise ValueError(f"its values and aliases expand past the limit of {MAX_YAML_VALUES:,}")
