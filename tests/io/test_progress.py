import pytest

from pfl._io.progress import ProgressBar


@pytest.mark.parametrize(
    ("options", "printed"),
    [
        ({}, "Steps 10/100 [a]\nSteps 100/100 [a]\n"),
        ({"shown": False}, ""),
        ({"transient": True}, ""),
    ],
)
def test_off_a_terminal_a_lasting_bar_prints_each_new_tenth(capsys, monkeypatch, options, printed):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    with ProgressBar("Steps", 100, **options) as bar:
        for done in (5, 10, 19, 120):
            bar(done, "[a]")
    assert capsys.readouterr().err == printed
