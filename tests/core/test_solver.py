import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import linear_program_q, make, plain_backup, reference


@pytest.mark.slow
@pytest.mark.parametrize("case", range(40))
def test_reference_lakes(case):
    saved = reference("blueprints.jsonl")[case]
    settings = {name: saved[name] for name in ("slippery_success_rate", "q_star_gamma")}
    env = make(fixed_map=saved["map"], emit_map=True, **settings)
    assert json.loads(json.dumps(env.reset()[1]["map"])) == saved["map"]
    P = [list(actions.values()) for actions in env.unwrapped.P.values()]
    assert json.loads(json.dumps(P)) == saved["P"]
    np.testing.assert_allclose(env.unwrapped.compute_q_table(), saved["q"], atol=1e-8, rtol=0)


settings = st.fixed_dictionaries(
    {
        "map_seed": st.integers(0, 999),
        "width": st.sampled_from([6, 8, 20]),
        "height": st.sampled_from([6, 16]),
        "mirror_prob": st.sampled_from([0, 0.3, 1]),
        "slippery_success_rate": st.sampled_from([0, 1 / 3, 0.9]),
        "sleigh_pair_count": st.integers(0, 1),
        "goal_pos_prob": st.sampled_from([None, 0.04]),
        "goal_reward_low": st.sampled_from([-1, 1]),
        "step_reward": st.sampled_from([0, -0.001, -0.3, 0.0005]),
        "hole_reward": st.sampled_from([0, -1, 0.2]),
    }
)


@pytest.mark.slow
@given(settings, st.sampled_from([0.1, 0.9, 0.999]))
def test_discounted_values_meet_the_bellman_bound(settings, gamma):
    core = make(**settings).unwrapped
    q = core.compute_q_table(gamma=gamma)
    residual = np.abs(plain_backup(core.P, q.max(axis=1), gamma) - q).max()
    assert residual / (1 - gamma) < 1e-8


@pytest.mark.slow
@given(settings)
def test_undiscounted_values_with_step_costs(settings):
    core = make(**settings | {"step_reward": -0.01}).unwrapped
    expected = linear_program_q(core.P, 1)
    np.testing.assert_allclose(core.compute_q_table(gamma=1), expected, atol=1e-8, rtol=0)


@given(settings)
def test_undiscounted_values_are_the_limit_of_discounted_ones(settings):
    """With free steps, never ending is worth 0, which may beat every way to end."""
    core = make(**settings | {"step_reward": 0, "height": 6, "width": 8}).unwrapped
    q = core.compute_q_table(gamma=1)
    np.testing.assert_allclose(q, core.compute_q_table(gamma=1 - 1e-9), atol=1e-4, rtol=0)
    np.testing.assert_allclose(q, plain_backup(core.P, q.max(axis=1), 1), atol=1e-10, rtol=0)


@pytest.mark.parametrize(
    ("board", "step", "cause"), [(["SFG"], 0.1, "a loop that pays"), (["STFG"], -0.1, "never end")]
)
def test_infinite_values_are_refused(board, step, cause):
    with pytest.raises(ValueError, match=f"infinite.*{cause}"):
        make(fixed_map=board, step_reward=step, emit_q_star=True, q_star_gamma=1).reset()


def test_step_pay_that_must_end_is_finite():
    env = make(fixed_map=["HHH", "HSG", "HHH"], step_reward=5, q_star_gamma=1)
    assert env.unwrapped.compute_q_table()[4].tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize("gamma", [0.999, 1])
def test_a_long_corridor_takes_few_rounds(gamma, monkeypatch):
    monkeypatch.setattr("pfl.core.solve.q_star._MAX_ROUNDS", 3)
    q = make(fixed_map=["S" + "F" * 1000 + "G"]).unwrapped.compute_q_table(gamma=gamma)
    np.testing.assert_allclose(q[:1001, 2], gamma ** np.arange(1000, -1, -1), rtol=1e-12)
