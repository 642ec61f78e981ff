import pytest

from tests.experiments.studies import RUNS


@pytest.fixture
def no_pictures(monkeypatch):
    RUNS.clear()
    for name in ("differences", "curves", "sweep"):
        monkeypatch.setattr(f"pfl.experiments._study_report.plot_{name}", lambda *_: None)
    monkeypatch.setattr("pfl.experiments._train.plot_curve", lambda *_: None)
