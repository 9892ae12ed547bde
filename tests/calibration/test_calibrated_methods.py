"""The quick form of both checks, for every sampler and rewrite. `long_calibration.py` has the power."""

import pytest
from calibration_cases import CASES
from calibration_checks import faults_in

# With no fault in Credent, the whole table passes at 99 seeds in 100.
FALSE_ALARM_RATE = 0.01 / (2 * len(CASES))

pytestmark = pytest.mark.filterwarnings("ignore::credent.ConvergenceWarning")


@pytest.mark.parametrize("name", CASES)
def test_passes_calibration_and_gewekes_test(name):
    case = CASES[name]
    case.assert_plan()
    assert not faults_in(case.calibration(1, FALSE_ALARM_RATE, seed=0))
    # Where each step needs a fit of its own, a quick run has too few chains to show anything.
    if case.has_few_outcomes:
        assert not faults_in(case.geweke(1, FALSE_ALARM_RATE, seed=0))
