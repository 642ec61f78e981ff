"""Settings for the tests and for the examples in docstrings."""

import os

import pytest
from hypothesis import HealthCheck, settings

import pfl

os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run side by side

collect_ignore_glob = ["pfl/llm/*_plugin.py"]  # they import their frameworks

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "long", settings.get_profile("quick"), derandomize=False, max_examples=20_000
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _pfl_in_docstrings(doctest_namespace):
    doctest_namespace["pfl"] = pfl
