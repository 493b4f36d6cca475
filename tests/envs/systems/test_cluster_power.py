import gymnasium
import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.studies.comparing import played

ID = "cloudrudder/ClusterPower-v0"


def plain_server(jobs, timeout):
    """The joules and the waiting of one server, from each job's arrival, demands and duration."""
    runs, awake, joules, waited, start = [], None, 0.0, 0.0, 0.0
    for arrival, demand, duration in jobs:
        idle_from = max((end for _, end, _ in runs), default=-np.inf)
        if arrival > idle_from + timeout:
            joules += 145 * 60 + 87 * timeout
            awake = max(arrival, idle_from + timeout + 30) + 30
        elif arrival > idle_from:
            joules += 87 * (arrival - idle_from)
        start = max(arrival, awake, start)
        while (sum(own for _, end, own in runs if end > start) + demand > 1).any():
            start = min(end for _, end, _ in runs if end > start)
        runs.append((start, start + duration, demand))
        waited += start - arrival
    times = np.sort([time for run in runs for time in run[:2]])
    use = sum(own[0] * ((begins <= times[:-1]) & (times[:-1] < end)) for begins, end, own in runs)
    return joules + np.diff(times) @ ((use > 0) * (87 + 58 * (2 * use - use**1.4))), waited


@pytest.mark.parametrize("seed", range(4))
def test_energy_and_waiting_are_those_of_a_plain_program(seed):
    timeout, settings = (
        40.0 * seed,
        {"durations": [10, 200], "demands": [0.1, 0.7], "utilization": 0.25},
    )
    env = gymnasium.make(
        ID, servers=3, jobs=150, must_fit=False, timeout=timeout, **settings
    ).unwrapped
    env.reset(seed=seed)
    jobs, total = [[], [], []], 0
    for server in np.random.default_rng(seed).integers(3, size=150):
        known = env._batch.details(0)
        jobs[server].append((known["now"], known["demand"], known["duration"]))
        _, reward, over, _, info = env.step(server)
        total += reward
    joules, waited = np.sum([plain_server(own, timeout) for own in jobs], axis=0)
    assert over
    assert info["metrics"]["energy"] * 3.6e6 == pytest.approx(joules)
    assert env._batch.details(0)["waited"] == pytest.approx(waited)
    assert -total * 1e6 == pytest.approx(joules + 100 * waited, rel=1e-3)  # and a few hot spots


@pytest.mark.parametrize(
    "policy", ["round-robin", "round-robin-30", "best-fit", "first-fit", "random"]
)
def test_with_flat_power_energy_is_the_time_in_each_mode_and_no_server_is_overfull(policy):
    flat = {
        "peak_power": 87,
        "sleep_power": 5,
        "change_power": 200,
        "local": "learned",
        "local_training": 100,
    }
    for one in played(
        "ClusterPower", flat | {"servers": 6, "horizon": 400, "utilization": 0.5}, policy
    ):
        assert one["seconds"].sum() == pytest.approx(6 * one["now"])
        assert one["energy"] * 3.6e6 == pytest.approx(one["seconds"] @ [87, 87, 200, 5, 200])
        assert one["used"].max() <= 1 + 1e-6


def test_the_mean_use_is_as_set_whatever_the_rate_file():
    (one,) = played("ClusterPower", {"rates": [[0, 1], [3600, 9]]}, "best-fit", 1)
    assert one["work"] * 0.135 / (30 * one["now"]) == pytest.approx(0.2, rel=0.04)


@pytest.mark.parametrize(("weight", "better"), [(0, 0), (3000, 200)])
def test_the_local_tier_learns_the_timeout_that_the_weight_calls_for(weight, better):
    settings = {
        "servers": 1,
        "durations": [5, 5],
        "utilization": 0.004,
        "jobs": 3000,
        "weight": weight,
        "rates": [1, 1],
    }
    learned, good, bad = (
        cr.evaluate("ClusterPower", "first-fit", set=settings | own, episodes=2).metrics["cost"]
        for own in (
            {"local": "learned", "local_training": 0},
            {"timeout": better},
            {"timeout": 200 - better},
        )
    )
    assert learned < good + 0.4 * (bad - good) < bad


def test_the_pretrained_policy_packs_nearly_as_well_as_best_fit():
    result = cr.evaluate(
        "ClusterPower", ["pretrained", "best-fit", "random"], set={"jobs": 3000}, episodes=4
    )
    learned, best, random = (one.metrics["energy"] for one in result.policies)
    assert learned < 1.1 * best < 0.6 * random


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"idle_power": 200}, "peak_power at or above"),
        ({"demands": [0.5, 2]}, "demands"),
        ({"durations": [9, 1]}, "durations: give the least"),
    ],
)
def test_impossible_settings_are_refused_by_name(settings, message):
    with pytest.raises(cr.InputError, match=message):
        gymnasium.make(ID, **settings)
