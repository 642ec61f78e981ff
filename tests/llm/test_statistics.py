import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from benchmarks.llm_intervals import coverage
from pfl.llm.evaluation._statistics import paired_interval, sign_flip_test, success_interval


@pytest.mark.parametrize(
    ("wins", "tasks"), [(0, 1), (1, 1), (1, 3), (0, 100), (40, 100), (9, 10**4)]
)
def test_one_sample_a_task_gives_clopper_and_pearsons_interval(wins, tasks):
    exact = binomtest(wins, tasks).proportion_ci()
    interval = success_interval([1] * wins + [0] * (tasks - wins))
    assert interval == pytest.approx([exact.low, exact.high])
    nearly = success_interval([1 - 1e-9] * wins + [1e-9] * (tasks - wins))  # by the integral
    assert nearly == pytest.approx(interval, abs=1e-6)


def test_the_interval_agrees_with_sampling_its_definition():
    rates = [0, 0.25, 0.25, 0.5, 1, 0.75]
    weights = np.random.default_rng(0).dirichlet(np.ones(7), 100_000)
    sampled = np.quantile(weights @ [*rates, 0], 0.025), np.quantile(weights @ [*rates, 1], 0.975)
    assert success_interval(rates) == pytest.approx(sampled, abs=0.005)


@given(st.integers(0, 3), st.lists(st.integers(0, 4), max_size=40))
def test_one_more_win_raises_both_ends(first, others):
    before, after = (success_interval(np.array([n, *others]) / 4) for n in (first, first + 1))
    assert before[0] < after[0] < after[1]
    assert before[0] < before[1] < after[1]


def test_samples_that_differ_narrow_the_interval():
    assert np.ptp(success_interval([0.25, 0.75] * 50)) < 0.6 * np.ptp(success_interval([0, 1] * 50))


@pytest.mark.slow
@pytest.mark.parametrize("tasks", [3, 10, 100])
@pytest.mark.parametrize(("mean", "likeness"), [(0.5, 0.3), (0.1, 0.9)])
def test_the_interval_covers_the_truth(tasks, mean, likeness):
    assert coverage(tasks, 4, mean, likeness, runs=50)[0] >= 0.92


@given(st.lists(st.integers(-4, 4), max_size=8))
def test_the_exact_test_counts_every_assignment_of_signs(gains):
    totals = [np.dot(signs, gains) for signs in itertools.product((-1, 1), repeat=len(gains))]
    assert sign_flip_test(gains) == pytest.approx(np.mean(np.abs(totals) >= abs(sum(gains))))


@pytest.mark.parametrize(
    ("tasks", "samples", "lose", "gain"), [(3, 4, 0.2, 0.4), (30, 1, 0, 0.1), (100, 8, 0.1, 0.2)]
)
def test_the_paired_interval_covers_the_truth_even_if_samples_repeat(tasks, samples, lose, gain):
    draws = np.random.default_rng(0).choice(
        [-1, 0, 1], (1000, tasks), p=[lose, 1 - lose - gain, gain]
    )
    low, high = np.array([paired_interval(samples * row, [samples] * tasks) for row in draws]).T
    assert 0.93 < np.mean((low <= gain - lose) & (gain - lose <= high)) < 1
