"""JSON, TOML and YAML, read as plain values. No document can run code or outgrow its text."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pfl._io.text import read_text
from pfl._io.values import literal, split_pairs
from pfl.core.limits import MAX_NESTING

SUFFIXES = (".json", ".toml", ".yaml", ".yml")
_TOO_DEEP = f"is nested more than {MAX_NESTING} levels deep"
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_JSON_COMMENTS = re.compile(_STRING + r"|((?:#|//)[^\n]*|/\*(?s:.*?)(?:\*/|\Z))")
_JSON_SLIPS = re.compile(_STRING + r"|\b(True|False|TRUE|FALSE|None)\b|(,)(?=\s*+[\]}])")
_TOML_SLIPS = re.compile(r"^([ \t]*+[\w-]++[ \t]*+=[ \t]*+)(True|False|TRUE|FALSE)\b", re.MULTILINE)


def read_document(path: Path) -> Any:
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path}: the name must end in one of {', '.join(SUFFIXES)}")
    if not (text := read_text(path)).strip():
        raise ValueError(f"{path} is empty")
    return parse_document(text, path.suffix.lower(), str(path))


def parse_document(text: str, suffix: str, source: str) -> Any:
    """Errors name `source`, and the line where there is one."""
    parse = {".json": _json, ".toml": _toml}.get(suffix, _yaml)
    try:
        document = parse(text)
        _check_nesting(document, 0)
    except RecursionError:
        raise ValueError(f"{source} {_TOO_DEEP}") from None
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    return document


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


def _json(text: str) -> Any:
    """JSON5 and Hjson readers refuse `True` and `None`; json-repair accepts half a file."""

    def without_comment(match: re.Match[str]) -> str:
        return "\n" * match[0].count("\n") if match[1] else match[0]

    def repaired(match: re.Match[str]) -> str:
        return match[1].lower().replace("none", "null") if match[1] else match[0] * (not match[2])

    text = _JSON_SLIPS.sub(repaired, _JSON_COMMENTS.sub(without_comment, text))
    try:
        return json.loads(text, object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno} is not valid JSON ({error.msg})") from None


def _toml(text: str) -> Any:
    import tomllib

    return tomllib.loads(_TOML_SLIPS.sub(lambda match: match[1] + match[2].lower(), text))


def _yaml(text: str) -> Any:
    """Builds values from the node graph: PyYAML's own would read 010 as 8 and 1e-3 as text."""
    import yaml

    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    budget = 2 * len(text) + 1000  # without aliases, a document has fewer nodes than characters

    def build(node: Any) -> Any:
        nonlocal budget
        line = f"line {node.start_mark.line + 1}"
        if (budget := budget - 1) < 0:
            raise ValueError(f"{line}: its aliases expand to too many values")
        if node.tag.rpartition(":")[2] not in ("str", "seq", "map"):
            raise ValueError(f"{line}: the YAML tag {node.tag} is not supported")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else literal(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [build(item) for item in node.value]
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise ValueError(f"{line}: a key must be a plain name")
        return _unique([(build(key), build(value)) for key, value in node.value])

    try:
        depth = 0
        for event in yaml.parse(text, loader):  # first, since composing recurses in C
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                raise RecursionError
        root = yaml.compose(text, loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"line {line} is not valid YAML ({error.problem})") from None
    except yaml.YAMLError as error:
        raise ValueError(str(error).splitlines()[0]) from None
    return None if root is None else build(root)


def _unique(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"{key!r} is given twice; keep one")
        mapping[key] = value
    return mapping


def _check_nesting(value: Any, depth: int) -> None:
    if depth >= MAX_NESTING:
        raise RecursionError
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, dict | list):
                _check_nesting(item, depth + 1)
