"""A shipped policy stays near the best rule, also far from the settings of its scenario."""

import pytest

import cloudrudder as cr
from cloudrudder.agents.benchmark.tuned import tuned_rule


def tuned(env, *names):
    return [*names, *(tuned_rule(env, name) for name in names)]


SCALERS = ["oracle", *tuned("Autoscaling", "feed-forward", "constant")]
PACKERS = ["sjf", "patient-sjf", *tuned("ResourcePacking", "patient-packer")]
SPARK = ["weighted-fair", *tuned("SparkScheduling", "marginal-gain")]
COOLERS = ["tuned", *tuned("DataCenter", "matched")]
CASES = [
    ("Autoscaling", {"horizon": 2000}, SCALERS, 16),
    ("Autoscaling", {"horizon": 2000, "boot": 10}, SCALERS, 16),
    ("Autoscaling", {"horizon": 2000, "scenario": "single"}, SCALERS, 16),
    ("Autoscaling", {"scenario": "changing", "day": 40}, SCALERS, 16),
    ("LoadBalancing", {}, ["power-of-2", "shortest-queue"], 4),
    ("LoadBalancing", {"decide": "request"}, tuned("LoadBalancing", "scaled-queue"), 8),
    (
        "LoadBalancing",
        {"decide": "request", "rate": "0.6x"},
        tuned("LoadBalancing", "scaled-queue"),
        8,
    ),
    ("DataCenter", {}, COOLERS, 1),
    ("DataCenter", {"outdoors": 22}, COOLERS, 1),
    ("DataCenter", {"job_duration": 500}, COOLERS, 1),
    ("DataCenterCFD", {"horizon": 10_000}, ["scheduled"], 8),
    ("DataCenterCFD", {"horizon": 10_000, "leaks": True}, ["scheduled"], 8),
    ("ResourcePacking", {}, PACKERS, 400),
    ("ResourcePacking", {"arrival_steps": 1000}, PACKERS, 30),
    ("ResourcePacking", {"objective": "completion"}, ["tetris", *PACKERS], 200),
    ("SparkScheduling", {}, SPARK, 12),
    ("SparkScheduling", {"batch": 1, "streamed": 60}, SPARK, 6),
    ("SparkScheduling", {"memory_classes": [0.25, 0.5, 0.75, 1]}, ["graphene", *SPARK], 12),
    ("PacketRouting", {"duration": 500}, tuned("PacketRouting", "least-delay"), 4),
    ("VideoStreaming", {}, tuned("VideoStreaming", "reserving-mpc"), 300),
    ("SessionRouting", {"horizon": 200}, tuned("SessionRouting", "probing"), 4),
    ("SessionRouting", {"horizon": 200, "scenario": "load"}, tuned("SessionRouting", "probing"), 4),
    ("VmTuning", {"hosts": 2}, tuned("VmTuning", "proportional"), 8),
    ("DevicePower", {"duration": 20_000}, ["expert-based", *tuned("DevicePower", "leader")], 4),
    ("ClusterPower", {"jobs": 3000}, tuned("ClusterPower", "least-extension"), 4),
]


@pytest.mark.parametrize(
    ("env", "given", "rules", "episodes"), CASES, ids=[f"{one[0]}-{one[1]}" for one in CASES]
)
def test_it_is_within_a_twentieth_of_the_best_rule(env, given, rules, episodes):
    result = cr.evaluate(env, ["pretrained", *rules], set=given, episodes=episodes)
    ours, *theirs = (one.returns.mean for one in result.policies)
    assert ours > max(theirs) - 0.05 * abs(max(theirs))
