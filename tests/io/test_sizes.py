"""Files past a limit are refused, and large real ones open."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pfl import load_map, save_map
from pfl._io.documents import parse_document
from pfl._io.settings import gather_settings

DOUBLING = "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))
DEEPENING = "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(40))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("read", "name", "head", "piece", "count", "message"),
    [
        (gather_settings, "a.toml", "", "a.", 20_000, "nested"),
        (gather_settings, "a.toml", "[", "'a' . \"b\".", 20_000, "nested"),
        (gather_settings, "a.toml", "", "[[a.b.c.d]]\n", 200_000, "2 MiB"),
        (gather_settings, "a.json", "[" * 33, "]", 33, "nested"),
        (gather_settings, "a.yaml", "- &a0 1\n", DOUBLING, 1, "aliases"),
        (gather_settings, "a.yaml", "- &a0 1\n", DEEPENING, 1, "nested"),
        (load_map, "a.yaml", f"- &a {'F' * 2**20}\n", "- *a\n", 1000, "aliases"),
        (load_map, "a.json", "", " ", 2**26 + 1, "64 MiB"),
        (load_map, "a.txt", "", "SG\n", 10**6, "1024 rows"),
        (load_map, "a.txt", "", "#A\n", 10**6, "131,072 lines"),
        (load_map, "a.yaml", "", "- SG\n", 1025, "1024 rows"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)[:12]),
)
def test_oversized_files_are_refused(tmp_path, read, name, head, piece, count, message):
    (tmp_path / name).write_text(head + piece * count)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read(tmp_path / name)


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
def test_a_map_with_a_value_per_tile_opens(tmp_path, name):
    blueprint = {"board": ["S" + "F" * 1022 + "G"] * 4, "obs_permutation": list(range(4096))}
    save_map(blueprint, tmp_path / name)
    assert load_map(tmp_path / name) == blueprint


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
