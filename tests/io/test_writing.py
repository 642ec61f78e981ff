import resource

import numpy as np
import pytest

from pfl import save_map
from pfl._io.atomic import replacing, write_json
from pfl._io.extras import require
from pfl._io.journal import Journal
from pfl._io.pictures import write_gif, write_image
from pfl.llm import Task, write_tasks

NOISE = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failed_write_leaves_the_old_file(tmp_path, failure):
    def write_half():
        with replacing(path) as partial:
            partial.write_text("ne")
            raise failure

    (path := tmp_path / "a.txt").write_text("old")
    with pytest.raises(failure):
        write_half()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.txt", "old")]


def test_a_journal_drops_only_its_torn_line(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"n": 1}\n{"n": 2')
    assert list(Journal(path)) == [{"n": 1}]
    Journal(path).append({"n": 3})
    assert list(Journal(path)) == [{"n": 1}, {"n": 3}]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.json", lambda path: write_json(path, list(range(100)))),
        ("a.jsonl", lambda path: Journal(path).append({"rows": list(range(100))})),
        ("a.yaml", lambda path: save_map(["SFFFFFFG"] * 8, path)),
        ("a.png", lambda path: write_image(path, NOISE)),
        ("a.jpg", lambda path: write_image(path, NOISE)),
        ("a.gif", lambda path: write_gif(path, [(NOISE, 100)])),
        ("a.jsonl", lambda path: write_tasks([Task.from_row({"seed": 1})], path)),
        ("a.parquet", lambda path: write_tasks([Task.from_row({"seed": 1})], path)),
    ],
)
def test_a_full_disks_error_names_the_file(tmp_path, name, write):
    if name == "a.parquet":
        pytest.importorskip("pyarrow.parquet")
    write(tmp_path / f"with-room-{name}")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (32, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as caught:
            write(tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.filename == str(tmp_path / name)
    assert not list(tmp_path.glob(".partial*"))


def test_a_missing_extra_says_what_to_install():
    with pytest.raises(ImportError, match=r'pip install "\.\[sb3\]"'):
        require("sb3", "a_module_that_is_not_there")
