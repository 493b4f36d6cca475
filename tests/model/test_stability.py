"""Storms that leave no pile of abandoned work, and failures that are no storm."""

import cloudrudder as cr


def retrying(rate, timeout, **api):
    web = {
        "rate": rate,
        "cores": 8,
        "steps": ["1ms", {"call": "api"}],
        "calls": {"api": {"timeout": timeout, "attempts": 3}},
    }
    return cr.Model.from_dict(
        {"services": {"web": web, "api": {"cores": 8, "steps": ["70ms"], **api}}}
    )


def test_a_storm_behind_a_bounded_queue_is_a_collapse():
    calm, storm = (
        retrying(r, "500ms", workers={"size": 4, "queue": 60}).predict() for r in (20, 40)
    )
    assert (calm.stable, storm.stable) == (True, False)


def test_a_timeout_that_most_requests_miss_at_any_load_is_no_storm():
    prediction = retrying(5, "10ms").predict()
    assert prediction.stable
    assert 0.6 < prediction.failed < 0.7  # each of three attempts with a chance of exp(-1/7)
