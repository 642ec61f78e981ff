import pytest

from pfl._io.atomic import replacing
from pfl._io.extras import require
from pfl._io.journal import Journal
from pfl._io.runs import claim_folder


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


def test_a_folder_resumes_only_its_own_run(tmp_path):
    assert not claim_folder(tmp_path / "run", "kind", 2, {"lake": {"width": 8}})
    assert claim_folder(tmp_path / "run", "kind", 2, {"lake": {"width": 8}})
    with pytest.raises(ValueError, match="width was 8, now 9"):
        claim_folder(tmp_path / "run", "kind", 2, {"lake": {"width": 9}})
    with pytest.raises(ValueError, match="upgrade pfl"):
        claim_folder(tmp_path / "run", "kind", 1, {})
    with pytest.raises(ValueError, match="not a other file"):
        claim_folder(tmp_path / "run", "other", 2, {})
    with pytest.raises(FileExistsError, match="other files"):
        claim_folder(tmp_path, "kind", 2, {})


def test_a_missing_extra_says_what_to_install():
    with pytest.raises(ImportError, match=r'pip install "\.\[sb3\]"'):
        require("sb3", "a_module_that_is_not_there")
