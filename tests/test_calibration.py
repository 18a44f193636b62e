"""A small run of benchmarks/calibration.py."""

import pytest

from benchmarks.calibration import CASES, p_value, ranks


@pytest.mark.parametrize("case", [CASES[3], CASES[7], CASES[-1]], ids=str)
def test_ranks_are_uniform_unless_the_priors_log_z_is_left_out(case):
    smallest = min(map(p_value, ranks(case, replicates=30).values()))
    assert (smallest < 1e-4) == bool(case.fault)
