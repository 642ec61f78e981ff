import subprocess
import sys

import pytest

CAPPED = """
import resource, gymnasium as gym, pfl
from pfl.shared_lake_v0 import parallel_env
resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
ID = "Procedural-FrozenLake-v1"
try:
    {}
except ValueError as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("gym.make_vec(ID, 10**9)", "num_envs"),
        ("gym.make_vec(ID, 4096, width=1024, height=1024)", "at most 64"),
        ("gym.make_vec(ID, 10**6, observation='grid')", "observed values"),
        ("parallel_env(256, width=512, height=512, observation='grid')", "observed values"),
        ("pfl.wrappers.EgocentricObservation(pfl.LakeEnv(), radius=10**5)", "radius"),
        ("pfl.LakeEnv(fixed_map=['SG'] * 10**6)", "more than 1024 rows"),
    ],
)
def test_oversized_requests_are_refused_before_they_allocate(code, message):
    assert message in subprocess.check_output(
        [sys.executable, "-c", CAPPED.format(code)], text=True
    )
