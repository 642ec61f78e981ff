import pytest

from pfl.experiments.train import _train
from tests.experiments.studies import RUNS


@pytest.fixture
def no_pictures(monkeypatch):
    RUNS.clear()
    for name in ("differences", "curves", "sweep"):
        monkeypatch.setattr(f"pfl.experiments.study._report.plot_{name}", lambda *_: None)
    monkeypatch.setattr(_train, "plot_curve", lambda *_: None)
