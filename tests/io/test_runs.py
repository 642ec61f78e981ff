import errno
import json
import os
import subprocess
import sys
import threading
import time

import filelock
import pytest

from pfl._io.migrations import CANNOT_GO_ON, UNRECORDED, Format
from pfl._io.runs import RunFolder, locked
from tests.support import ROOT


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


KIND = Format("kind", 2)


def run(folder, width=8, files=(), error=None, form=KIND, notes=(), **options):
    with RunFolder(folder, form, **options).held({"lake": {"width": width}}, dict(notes)):
        for name in files:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(name)
        if error:
            raise error("stopped")


def test_a_folder_resumes_only_its_own_run(tmp_path):
    run(tmp_path / "run", files=["first"])
    run(tmp_path / "run", files=["second"])
    with pytest.raises(ValueError, match="width was 8, now 9"):
        run(tmp_path / "run", 9)
    with pytest.raises(ValueError, match="upgrade pfl"):
        run(tmp_path / "run", form=Format("kind", 1))
    with pytest.raises(ValueError, match="not a other file"):
        run(tmp_path / "run", form=Format("other", 2))
    with pytest.raises(FileExistsError, match="other files"):
        run(tmp_path)
    assert names(tmp_path / "run") == ["first", "run.json", "second"]


def test_a_setting_that_was_not_recorded_matches_any_value(tmp_path):
    run(tmp_path, UNRECORDED, files=["first"])
    run(tmp_path, 9, files=["second"])
    assert names(tmp_path) == ["first", "run.json", "second"]


@pytest.mark.slow
def test_a_job_keeps_others_out_until_it_is_killed(tmp_path):
    job = (
        "import pathlib, sys; from pfl._io.runs import Format, RunFolder\n"
        "folder = RunFolder(pathlib.Path(sys.argv[1]), Format('kind', 2))\n"
        "with folder.held({}, {}): print(); input()"
    )
    command, pipe = [sys.executable, "-u", "-c", job, tmp_path], subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe) as process:
        assert process.stdout.readline()
        for width in (8, 9, 8):  # a refused job leaves the lock and the manifest alone
            with pytest.raises(RuntimeError, match="in use by another job"):
                run(tmp_path, width)
        process.kill()
    run(tmp_path)
    assert names(tmp_path) == ["run.json"]


def test_jobs_that_race_for_a_folder_never_share_it(tmp_path):
    inside, counts = [], []

    def race():
        while len(counts) < 200:
            try:
                with locked(tmp_path):
                    inside.append(None)
                    time.sleep(0)
                    counts.append(len(inside))
                    inside.pop()
            except RuntimeError:
                pass

    threads = [threading.Thread(target=race) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(counts) == {1}


@pytest.mark.parametrize("error", [ValueError, RuntimeError, OSError])
def test_a_refused_run_leaves_nothing(tmp_path, error):
    with pytest.raises(error, match="stopped"):
        run(tmp_path / "runs" / "a", error=error)
    assert names(tmp_path) == []


def test_settings_bind_a_folder_once_it_holds_a_result(tmp_path):
    run(tmp_path, -1)
    with pytest.raises(ValueError, match="stopped"):
        run(tmp_path, files=["deep/result"], error=ValueError)
    with pytest.raises(ValueError, match="width was 8, now 9"):
        run(tmp_path, 9)
    run(tmp_path)
    assert names(tmp_path) == ["deep", "deep/result", "run.json"]


def test_scrap_is_no_result(tmp_path):
    options = {"files": ["data/log"], "is_scrap": lambda file: file.name == "log"}
    with pytest.raises(RuntimeError):
        run(tmp_path, error=RuntimeError, **options)
    assert names(tmp_path) == ["data", "data/log", "run.json"]
    with pytest.raises(ValueError, match="stopped"):
        run(tmp_path, 9, error=ValueError, **options)
    assert names(tmp_path) == []


def test_other_peoples_files_are_left_as_they_are(tmp_path):
    (tmp_path / "log").write_text("mine")
    for folder in (tmp_path, tmp_path / "log"):
        with pytest.raises(FileExistsError, match="choose a new folder"):
            run(folder, is_scrap=lambda file: True)
    (tmp_path / "run.json").write_text("{}")
    with pytest.raises(ValueError, match="not a kind file"):
        run(tmp_path, is_scrap=lambda file: True)
    assert names(tmp_path) == ["log", "run.json"]


def test_notes_are_those_of_the_job_that_made_the_first_result(tmp_path):
    run(tmp_path, notes={"numpy": "1.26"})
    run(tmp_path, notes={"numpy": "2.0"}, files=["result"])
    run(tmp_path, notes={"numpy": "2.4"})
    assert json.loads((tmp_path / "run.json").read_text())["numpy"] == "2.0"


def test_a_run_on_read_only_storage_opens(tmp_path, monkeypatch):
    def refuse(lock):
        raise OSError(errno.EROFS, "Read-only file system")

    run(tmp_path, files=["result"])
    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    with pytest.raises(OSError, match="Read-only"):  # where it could write, it needs the lock
        run(tmp_path)
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    run(tmp_path)
    assert names(tmp_path) == ["result", "run.json"]


AGED = Format("aged", 3)


@AGED.step_from(1)
def _rename_the_side(record, path):
    return record | {"settings": {"width": record["settings"]["side"]}}


@AGED.step_from(2)
def _forbid_wide_lakes(record, path):
    return record | (
        {CANNOT_GO_ON: "wide lakes changed"} if record["settings"]["width"] > 8 else {}
    )


@pytest.mark.parametrize(("version", "name"), [(1, "side"), (2, "width")])
def test_an_old_run_opens_through_each_step_and_is_left_whole(tmp_path, version, name):
    for width in (8, 9):
        folder = tmp_path / str(width)
        RunFolder(folder, Format("aged", version)).begin({name: width}, {})
        (folder / "result").touch()
        stored = (folder / "run.json").read_bytes()
        with RunFolder(folder, AGED).held({"width": width}, {}):
            assert (folder / "run.json").read_bytes() == stored
    RunFolder(tmp_path / "8", AGED).check_can_go_on()
    with pytest.raises(ValueError, match="cannot go on, as wide lakes changed"):
        RunFolder(tmp_path / "9", AGED).check_can_go_on()


def test_an_old_run_without_a_result_starts_over(tmp_path):
    RunFolder(tmp_path, Format("aged", 2)).begin({"width": 9}, {})
    folder = RunFolder(tmp_path, AGED)
    with folder.held({"width": 9}, {}):
        folder.check_can_go_on()
        assert folder.manifest()["version"] == 3


def test_an_old_manifest_that_lacks_an_entry_is_called_damaged(tmp_path):
    RunFolder(tmp_path, Format("aged", 1)).begin({}, {})
    with pytest.raises(ValueError, match="run.json is damaged.*side"):
        AGED.read(tmp_path / "run.json")
