from pathlib import Path
from types import SimpleNamespace

import pytest

import cloudrudder as cr
from cloudrudder.studies import real_service
from cloudrudder.testbed import Measurement
from cloudrudder.traces.requests.latency import Latency
from tests.testbed.test_gunicorn import require_shop

PAGE = Path(__file__).parents[2] / "docs/studies.md"


def measured(p95=0.2, errors=0):
    return Measurement(10, 1000, errors, 0, 100, Latency(0.1, 0.1, p95, 1), {})


def compared(latency, failed=0.0, errors=0):
    predicted = SimpleNamespace(latency=latency and Latency(0.1, *latency, 1), failed=failed)
    return real_service.Comparison("A case", predicted, measured(errors=errors))


@pytest.mark.parametrize(
    ("latency", "text", "holds"),
    [
        ((0.114, 0.172), "+14% of 100 ms and -14% of 200 ms", True),
        ((0.1, 0.168), "+0% of 100 ms and -16% of 200 ms", False),
        ((0.116, 0.2), "+16% of 100 ms and +0% of 200 ms", False),
        (None, "predicted to be overloaded", False),
    ],
)
def test_both_percentiles_must_be_near_the_measured_ones(latency, text, holds):
    claim = real_service.latency_claim(compared(latency))
    assert (claim.measured, claim.holds) == (text, holds)


def test_the_worst_case_decides_on_failures():
    near, far = compared(None, 0.05, errors=45), compared(None, 0, errors=20)
    assert real_service.failure_claim([near]).holds
    claim = real_service.failure_claim([near, far])
    assert (claim.measured, claim.holds) == ("at worst 0.0% for 2.0%", False)


def test_steering_must_not_meet_the_limit_by_failing_requests():
    def verdicts(after):
        return [claim.holds for claim in real_service.steering_claims(measured(0.4), after)]

    assert verdicts(measured(0.29)) == [True, True]
    assert verdicts(measured(0.31)) == verdicts(measured(0.2, errors=50)) == [True, False]


def test_a_quick_run_makes_the_claims_of_the_docs(require_testbed, require, tmp_path):
    require_shop(require_testbed, require)
    result = cr.reproduce("real-service", quick=True, output=tmp_path)
    names = [Path(file).name for file in result.files]
    assert names == ["claims.md", "predictions.png", "predictions.csv"]
    assert len(result.claims) == 5
    assert all(f"| {claim.name} |" in PAGE.read_text() for claim in result.claims)
