import pytest

from pfl.experiments.train import _scores, _train
from tests.experiments.studies import RUNS


@pytest.fixture
def no_pictures(monkeypatch):
    RUNS.clear()
    monkeypatch.setattr("pfl.experiments.study._report._draw", lambda *_: None)
    monkeypatch.setattr(_train, "plot_curve", lambda *_: None)
    monkeypatch.setattr(_scores, "draw_worst", lambda *_: None)
