"""No policy beats a bound, and where the best is known the bound is that."""

import math

import gymnasium
import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.agents.benchmark.entrants import ENTRANTS
from cloudrudder.agents.benchmark.tuned import tuned_rule
from cloudrudder.agents.evaluate import episode_seeds
from cloudrudder.envs.task import Task
from cloudrudder.studies.comparing import bounds

ON_AVERAGE = {"LoadBalancing", "DataCenterCFD"}
"""Their bounds do not share an episode's luck: its work or its load."""
SHORTER = {
    "DataCenterCFD": {"job_chance": 0.5},
    "DagPacking": {"tasks": 12},
    "PacketRouting": {"duration": 200},
    "VmTuning": {"horizon": 20, "noise": 0},
}


@pytest.mark.parametrize("env", ENTRANTS)
def test_the_best_rule_and_the_learner_stay_under_the_bound(env):
    name, given = f"benchmark/{env}", SHORTER.get(env, {})
    policies = [tuned_rule(env, ENTRANTS[env][0].name), "pretrained"]
    returns = cr.evaluate(name, policies, set=given, episodes=4).to_frame()["return"]
    most, table = bounds(name, given, 4, 0), returns.to_numpy().reshape(2, 4)
    if env in ON_AVERAGE:
        most, table = most.mean(), table.mean(axis=1)
    stored_heat = 0.01 * abs(most) if env == "DataCenterCFD" else 0  # which no steady state has
    assert (table <= most + stored_heat).all()
    assert np.mean(most) - table.mean(axis=-1).max() < 0.9 * abs(table.mean())


def best_by_trying_all(env_id, given, seed, actions):
    env = gymnasium.make(env_id, **given).unwrapped
    env.reset(seed=seed)

    def best_from(state):
        found = []
        for action in actions:
            env.set_state(state)
            _, reward, terminated, truncated, _ = env.step(action)
            found.append(reward + (0 if terminated or truncated else best_from(env.get_state())))
        return max(found)

    return best_from(env.get_state())


@pytest.mark.parametrize(
    ("env", "given", "actions"),
    [
        ("VideoStreaming", {"chunks": 6, "bitrates": [300, 1200, 4300]}, range(3)),
        (
            "Autoscaling",
            {
                "workloads": [{"path": [1], "rate": [0, 2], "deadline": 1.5}],
                "change_chance": 1,
                "max_replicas": 2,
                "boot": 2,
                "value": 1.6,
                "waiting_places": 0,
                "horizon": 8,
            },
            [np.array([-1.0]), np.array([1.0])],
        ),
    ],
)
def test_on_a_small_case_it_is_the_best_of_all_plans(env, given, actions):
    seeds = episode_seeds(Task.named(env, given), 4, 0).tolist()
    best = [best_by_trying_all(f"cloudrudder/{env}-v0", given, seed, actions) for seed in seeds]
    assert bounds(env, given, 4, 0) == pytest.approx(best, abs=0.05)


def test_with_equal_servers_the_balancers_bound_is_erlangs_queue():
    replicas = {name: {} for name in "abc"}
    own = {"rate": 21, "discipline": "fcfs", "replicas": replicas, "steps": ["100ms"]}
    given = {"decide": "request", "model": cr.Model.from_dict({"services": {"servers": own}})}
    load, servers = 2.1, 3
    queued = load**servers / math.factorial(servers) / (1 - load / servers)
    waits = queued / (queued + sum(load**n / math.factorial(n) for n in range(servers)))
    present = load + waits * load / (servers - load)
    assert bounds("LoadBalancing", given, 100, 0).mean() / -5000 == pytest.approx(present, rel=0.03)


def test_where_waiting_is_dear_the_devices_bound_is_the_least_of_each_gap():
    rate, given = 0.1, {"arrivals": "poisson", "rate": 0.1, "weight": 1e6}
    extra, change = 0.9 - 0.13, 7 - 0.13 * 1.6
    watts = 0.13 + rate * 0.05 * (2.15 - 0.9) + extra * (1 - math.exp(-rate * change / extra))
    assert bounds("DevicePower", given, 8, 0).mean() / -1e5 == pytest.approx(watts, rel=0.01)


def test_in_an_empty_network_shortest_paths_reach_the_bound():
    given = {"load": 0.001, "duration": 100_000}
    played = cr.evaluate("PacketRouting", "shortest-path", set=given, episodes=3).returns.mean
    assert bounds("PacketRouting", given, 3, 0).mean() == pytest.approx(played, rel=0.002)
