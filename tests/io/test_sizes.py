"""Oversized files are refused in little memory, and the largest real ones open."""

import json
import tomllib
import tracemalloc

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pfl import load_map
from pfl._io.documents import parse_document
from pfl._io.settings import gather_settings
from pfl.core.limits import MAX_FILE_BYTES, MAX_FILE_VALUES
from pfl.core.stack.layer import ENTRY_OWNERS
from pfl.llm import read_tasks

MILLION = 10**6


@pytest.mark.parametrize(
    ("read", "name", "head", "piece", "count", "message"),
    [
        (gather_settings, "a.toml", "", "a.", 20_000, "nested"),
        (gather_settings, "a.toml", "[", "'a' . \"b\".", 20_000, "nested"),
        (gather_settings, "a.toml", "", "[[a.b.c.d]]\n", 50_000, "lists and tables"),
        (gather_settings, "a.toml", "width = [", "1,", MILLION, "131,072 values"),
        (gather_settings, "a.json", '{"width": [', "1,", MILLION, "131,072 values"),
        (gather_settings, "a.yaml", "width: [", "1,", MILLION, "131,072 values"),
        (load_map, "a.txt", "", "SG\n", 3 * MILLION, "1024 rows"),
        (load_map, "a.txt", "", "#A\n", MILLION, "131,072 lines"),
        (load_map, "a.yaml", "", "- 1\n", MILLION, "1024 rows"),
        (load_map, "a.yaml", "board: [", "SG,", MILLION, "1024 rows"),
        (load_map, "a.json", "[", "[],", 2 * MILLION, "values"),
        (read_tasks, "a.json", "[", '"SG",', MILLION, "values"),
        (read_tasks, "a.json", "[", "{}", 5 * MILLION, "lists and tables"),
    ],
)
def test_oversized_files_are_refused(tmp_path, read, name, head, piece, count, message):
    (tmp_path / name).write_text(head + piece * count)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            read(tmp_path / name)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.25 * MAX_FILE_BYTES  # reading reserves the most that a file may hold


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
def test_entries_with_a_value_per_tile_may_be_long(tmp_path, name):
    rows = ["S" + "F" * 1022 + "G"] * (MAX_FILE_VALUES // 1024 + 1)
    order = list(range(1024 * len(rows)))
    blueprint = {"board": [list(row) for row in rows], "obs_permutation": order}
    (tmp_path / name).write_text(json.dumps(blueprint))
    assert load_map(tmp_path / name) == {"board": rows, "obs_permutation": order}


def test_a_users_entry_may_be_long(monkeypatch):
    config = {"winds": [0] * 2 * MAX_FILE_VALUES}
    with pytest.raises(ValueError, match="131,072 values"):
        parse_document(json.dumps(config), ".json", "a", "config")
    monkeypatch.setitem(ENTRY_OWNERS, "winds", "Winds")
    assert parse_document(json.dumps(config), ".json", "a", "config") == config


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'" * 3])
def test_dots_in_toml_strings_and_comments_are_no_key(quote):
    dots = "a." * 100
    text = f"# {dots}\nname = {quote}#{dots}{quote} # ' {dots}\nrates = [{'0.5, ' * 100}]"
    assert parse_document(text, ".toml", "a") == tomllib.loads(text)


leaves = st.integers(-99, 99) | st.text("SG #:-[,", min_size=1).map("x{}".format)


@given(
    st.recursive(
        leaves, lambda inner: st.lists(inner) | st.dictionaries(leaves, inner), max_leaves=10
    ),
    st.booleans(),
)
def test_yaml_reads_back_what_pyyaml_writes(value, flow):
    value = [value, value]  # the second becomes an alias
    assert parse_document(yaml.safe_dump(value, default_flow_style=flow), ".yaml", "a") == value
