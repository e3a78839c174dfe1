"""A short, seeded run of the study in the benchmarks."""

import pytest

from benchmarks.impact_study import COVERAGE, covers, false_advice, false_alarm, rate_plan


@pytest.mark.parametrize("name", COVERAGE)
def test_intervals_cover(name):
    assert sum(covers(name, seed) for seed in range(30)) >= 25


def test_peeking_misleads_only_the_fixed_test():
    fixed, sequential = (sum(false_alarm(seed, valid) for seed in range(40)) for valid in (False, True))
    assert sequential <= 2 < 6 <= fixed
    assert sum(map(false_advice, range(20))) <= 1


def test_planned_power_is_met():
    assert 0.75 <= sum(map(rate_plan(), range(300))) / 300 <= 0.86
