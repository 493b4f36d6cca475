"""`capacity` and `optimize` with slots, nodes and failures, against closed forms."""

import json
import math

import pytest
from scipy.optimize import brentq

import cloudrudder as cr
from benchmarks.reference.system import Application, Host, Peer, dependency, service
from cloudrudder.cli.output import print_json
from cloudrudder.planning.plan import plan_blocks, verdicts
from cloudrudder.planning.search.limits import parse_limits

QUERY = {"wait": "1s", "name": "SELECT", "dependency": "db"}


def waiting(rate=1, steps=("1us", QUERY), **web):
    return cr.Model.from_dict({"services": {"web": {"rate": rate, "steps": list(steps), **web}}})


def erlang_b(servers, offered):
    terms = [offered**n / math.factorial(n) for n in range(servers + 1)]
    return terms[-1] / sum(terms)


def mmc_mean(servers, rate):
    """With a service time of 1."""
    blocked = erlang_b(servers, rate)
    return 1 + blocked / (1 - rate / servers * (1 - blocked)) / (servers - rate)


def mmc_capacity(servers, mean):
    return brentq(lambda rate: mmc_mean(servers, rate) - mean, 1e-6, servers - 1e-6)


@pytest.mark.parametrize(
    ("kind", "place", "change"),
    [
        ("workers", "web", {"workers": {"web": 3}}),
        ("connections", "web:db", {"connections": {"db": 3}}),
        ("dependency", "db", {"workers": {"db": 3}}),
    ],
)
def test_three_slots_of_any_kind_have_the_capacity_of_an_m_m_3_queue(kind, place, change):
    found = cr.capacity(waiting(), "mean=2s", method="fluid", **change)
    assert found.max_rate == pytest.approx(mmc_capacity(3, 2), rel=1e-3)
    assert (found.limited_by, found.resource.place, found.resource.source) == (kind, place, "given")
    assert (found.bottleneck, found.next_resource, found.next_max_rate) == ("web", None, math.inf)


def test_the_cause_is_the_pool_and_not_the_workers_that_wait_for_it(capsys):
    found = cr.capacity(waiting(workers=5, connections={"db": 2}), "mean=4s")
    assert found.at_max_rate.slots[0].utilization > 0.6 > 2 / 5
    assert (found.limited_by, found.next_resource.kind) == ("connections", "workers")
    assert found.max_rate == pytest.approx(mmc_capacity(2, 4), rel=0.02)
    assert found.max_rate_interval[0] <= mmc_capacity(2, 4) <= found.max_rate_interval[1]
    assert found.next_max_rate == pytest.approx(mmc_capacity(5, 4), rel=0.04)
    print_json(found)
    assert json.loads(capsys.readouterr().out)["resource"]["place"] == "web:db"


def test_workers_that_only_compute_run_out_of_cores():
    model = waiting(steps=["1s", {"wait": "1ms"}], cores=2, workers=2)
    assert cr.capacity(model, "mean=2s", method="fluid").limited_by == "cores"


def test_slots_that_are_only_proven_give_the_low_end_and_the_flag():
    model = waiting(steps=["100ms", QUERY], workers={"at_least": 2})
    found = cr.capacity(model, "mean=2.2s", confidence=0.9, method="fluid")
    assert found.max_rate == pytest.approx(mmc_capacity(2, 2) / 1.1, rel=0.04)
    assert (found.limited_by, found.resource.source) == ("workers", "assumed")
    assert "workers={'web': 'N'}" in found.explanation[0]
    unlimited = 10 - 1 / 1.2  # one core of 100 ms, with 1.2 s to spare
    assert (found.next_resource.kind, found.next_max_rate) == (
        "cores",
        pytest.approx(unlimited, 0.04),
    )
    assert found.max_rate_interval[0] <= found.max_rate < unlimited < found.max_rate_interval[1]


@pytest.mark.parametrize(("slo", "share"), [("errors=2%", 0.02), ("p90=1min", 0.1)])
def test_refusals_limit_the_rate_by_erlangs_loss_formula(slo, share):
    found = cr.capacity(waiting(workers={"size": 4, "queue": 0}), slo)
    assert found.max_rate == pytest.approx(brentq(lambda a: erlang_b(4, a) - share, 0.1, 9), 0.03)
    assert found.limited_by == "workers"
    assert any("requests fail, against" in text for text in found.warnings) == (slo[0] == "p")


def test_a_capacity_ends_before_retries_tip_it_over():
    calls = {"api": {"timeout": "10s", "attempts": 3}}
    web = {"rate": 1, "cores": "inf", "calls": calls, "steps": ["1us", {"call": "api"}]}
    model = cr.Model.from_dict(
        {"services": {"web": web, "api": {"workers": 1, "steps": ["400ms"]}}}
    )
    found = cr.capacity(model, "p95=9s")
    assert (found.limited_by, found.resource.place) == ("retries", "web:api")
    assert found.at_max_rate.stable
    assert not model.predict(1.15 * found.max_rate).stable
    assert found.max_rate < found.next_max_rate == pytest.approx(2.5 - math.log(20) / 9, rel=0.05)


def test_a_count_meets_a_limit_on_errors_alone_and_more_workers_would_too():
    model = waiting(workers={"size": 4, "queue": 0})
    plan = cr.optimize(model, "errors=1%", scale={"web": (1, 12)}, rate=3)
    assert plan.replica_counts["web"] == next(n for n in range(1, 9) if erlang_b(4, 3 / n) < 0.01)
    (check,) = plan.limits
    assert (check.name, check.limit, check.holds) == ("errors", 0.01, True)
    assert check.today == pytest.approx(erlang_b(4, 3), rel=0.05)
    assert plan.more_slots.workers == {
        "web": next(n for n in range(4, 20) if erlang_b(n, 3) < 0.01)
    }
    assert "workers={'web': 8} and today's 1 of web" in verdicts(plan)[1]
    assert ["errors", "1%"] in [row[::4] for row in plan_blocks(plan)[-1].rows]


def test_no_plan_raises_the_failed_share_unless_it_may():
    model = waiting(6, workers={"size": 6, "queue": 0}).replace(replicas={"web": 4})
    kept = cr.optimize(model, "p95=1min", scale={"web": (1, 6)})
    assert (kept.replica_counts, kept.limits[-1].name) == ({"web": 4}, "errors")
    allowed = cr.optimize(model, ["p95=1min", "errors=2%"], scale={"web": (1, 6)})
    assert erlang_b(6, 6 / 3) < 0.02 < erlang_b(6, 6 / 2)
    assert allowed.replica_counts == {"web": 3}


def test_at_a_higher_rate_a_plan_keeps_todays_failed_share_if_any_can():
    model = waiting(3, workers={"size": 6, "queue": 0}).replace(replicas={"web": 2})
    grown = cr.optimize(model, "p95=1min", scale={"web": (1, 8)}, rate="2x")
    assert grown.replica_counts == {"web": 4}
    stuck = cr.optimize(model, "p95=1min", rate="1.5x")
    assert stuck.feasible
    assert stuck.recommended.failed == pytest.approx(erlang_b(6, 2.25), rel=0.1)
    assert "no setting within reach keeps that as low" in stuck.warnings[0]


@pytest.mark.parametrize("rate", [0.8, 1.2])
def test_no_replica_is_added_for_a_dependencys_lock(rate):
    model = waiting(rate, steps=["10ms", QUERY], workers=16).replace(
        replicas={"web": 2}, workers={"db": 1}
    )
    plan = cr.optimize(model, "mean=3.5s", scale={"web": (2, 50)})
    assert (plan.feasible, plan.replica_counts, plan.more_slots) == (False, {"web": 2}, None)
    assert plan.resource.kind == "dependency"
    assert "More replicas do nothing for that" in plan.reason


@pytest.mark.parametrize("limit", [1.05, 1.5, 3])
def test_the_count_is_the_least_whose_workers_meet_the_limit(limit):
    plan = cr.optimize(
        waiting(20, workers=3), f"mean={limit}s", scale={"web": (1, 40)}, method="fluid"
    )
    assert plan.replica_counts["web"] == math.ceil(20 / mmc_capacity(3, limit))
    needed = next(size for size in range(21, 60) if mmc_mean(size, 20) <= limit)
    assert plan.more_slots.workers == {"web": needed}


def test_more_workers_are_no_cure_where_the_cores_would_run_out():
    model = waiting(3, steps=["500ms", QUERY], workers=2)
    plan = cr.optimize(model, "mean=3s", scale={"web": (1, 9)}, method="fluid")
    assert (plan.feasible, plan.more_slots) == (True, None)


def test_more_workers_say_that_the_cores_are_a_guess():
    model = waiting(3, workers=2, replicas={"web": {"cores_source": "assumed"}})
    more = cr.optimize(model, "mean=3s", scale={"web": (1, 9)}, method="fluid").more_slots
    assert more.guessed_cores == ("web",)
    assert "only a guess" in more.sentence


def test_weights_leave_a_node_that_another_service_fills():
    replicas = {"near": {"node": "shared"}, "far": {"node": "own"}}
    services = {
        "api": {"rate": 12, "cores": 2, "replicas": replicas, "steps": ["100ms"]},
        "batch": {"rate": 15, "cores": 2, "node": "shared", "steps": ["100ms"]},
    }
    model = cr.Model.from_dict(
        {"services": services, "nodes": {"shared": {"cores": 2}, "own": {"cores": 2}}}
    )
    plan = cr.optimize(model, "api:p95=1s")
    assert (plan.today.stable, plan.feasible) == (False, True)
    assert 1.5 + 1.2 * plan.weights["api"]["near"] < 1.8
    found = cr.capacity(model, "api:p95=1s", method="fluid")
    assert (found.limited_by, found.resource.place) == ("cores", "shared")


def test_a_capacity_from_traces_holds_in_the_reference_and_names_the_pool(reference, tmp_path):
    pool = {"db": Peer(connections=3)}
    api = service("api", [Host("api-0", 8)], [0.004, 0.002], [[1]], peers=pool)
    application = Application(seed=1, kind="", rate=16.0, services=[api, dependency("db", 0.1)])
    model = cr.fit(cr.read_traces(reference.record(application, 400, tmp_path / "traces.json")))
    found = cr.capacity(model, "p95=700ms")
    assert (found.limited_by, found.resource.source) == ("connections", "estimated")

    def p95(rate):
        return reference.run(application.at(rate, {}), 200_000).p95

    assert (
        p95(found.max_rate) < 0.7 < min(p95(1.15 * found.max_rate), p95(found.max_rate_interval[1]))
    )


@pytest.mark.parametrize("text", ["errors=1", "errors=0%", "errors=80%", "errors=1s", "errors="])
def test_a_limit_on_errors_is_a_percentage(text):
    with pytest.raises(cr.InputError, match="give a percentage"):
        parse_limits(text)


def test_a_limit_on_errors_needs_the_simulator():
    (limit,) = parse_limits("web:GET /a:b:Errors <= 0.5 %")
    assert (limit.label, limit.bound) == ("web:GET /a:b:errors", 0.005)
    with pytest.raises(cr.InputError, match="only the simulator knows what fails"):
        cr.capacity(waiting(), "errors=1%", method="fluid")


def test_a_count_that_only_proven_slots_keep_up_says_so():
    model = waiting(60, workers={"at_least": 50}).replace(replicas={"web": 4})
    plan = cr.optimize(model, "mean=2s", scale={"web": (1, 4)}, confidence=0.9, method="fluid")
    assert plan.replica_counts == {"web": 2}
    assert sum("workers={'web': 'N'}" in text for text in plan.warnings) == 1
