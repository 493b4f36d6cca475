"""The simulator against closed forms and against other simulators."""

import json
import math

import numpy as np
import pytest
from scipy import integrate

import cloudrudder as cr
from benchmarks.simulator_peers import our_model, run_ciw
from tests import recording
from tests.recording import latencies, two_tier

REQUESTS = 400_000


def queue(work, rate, **keys):
    return cr.Model.from_dict({"services": {"s": {"rate": rate, "steps": [work], **keys}}})


def agrees(simulation, figure, exact):
    """Within twice the 90% interval, which is 3.3 standard errors, and that interval is tight."""
    value, (low, high) = (
        getattr(simulation.latency, figure),
        getattr(simulation.latency_interval, figure),
    )
    return 2 * low - value <= exact <= 2 * high - value and high < 1.15 * low


def erlang_c(servers, load):
    waiting = load**servers / math.factorial(servers) / (1 - load / servers)
    return waiting / (waiting + sum(load**n / math.factorial(n) for n in range(servers)))


@pytest.mark.parametrize("servers", [1, 3, 16])
@pytest.mark.parametrize("discipline", ["fcfs", "ps"])
def test_mmc_has_erlangs_mean(servers, discipline):
    result = queue("1s", 0.8 * servers, cores=servers, discipline=discipline).simulate(
        requests=REQUESTS
    )
    assert agrees(result, "mean", 1 + erlang_c(servers, 0.8 * servers) / (0.2 * servers))


def test_nine_in_ten_intervals_cover_the_exact_figures_of_mm1():
    model, exact = (
        queue("1s", 0.6, discipline="fcfs"),
        {"mean": 1, "p50": math.log(2), "p95": math.log(20)},
    )
    intervals = [model.simulate(requests=40_000, seed=seed).latency_interval for seed in range(200)]
    for figure, value in exact.items():
        covered = [
            low < value / 0.4 < high for low, high in (getattr(one, figure) for one in intervals)
        ]
        assert 0.83 < np.mean(covered) < 0.97


@pytest.mark.parametrize("cv", [0.3, 2])
def test_mg1_follows_pollaczek_and_khinchine(cv):
    result = queue({"mean": "1s", "cv": cv}, 0.7, discipline="fcfs").simulate(requests=REQUESTS)
    assert agrees(result, "mean", 1 + 0.7 * (1 + cv**2) / (2 * 0.3))


@pytest.mark.parametrize("cv", [0.2, 1, 2.5])
@pytest.mark.parametrize("cores", [0.5, 1, 2.5])
def test_processor_sharing_is_insensitive_to_the_shape_of_work(cv, cores):
    rate = 0.7 * cores
    odds = np.cumprod([1, *(rate / min(n, cores) for n in range(1, 300))])
    result = queue({"mean": "1s", "cv": cv}, rate, cores=cores).simulate(requests=REQUESTS)
    assert agrees(result, "mean", odds @ np.arange(300) / odds.sum() / rate)


@pytest.mark.parametrize("discipline", ["sjf", "srpt"])
def test_size_based_disciplines_have_their_known_means(discipline):
    # Phipps's formula, and Schrage and Miller's, for exponential work with mean 1.
    def idle(x):
        return 1 - 0.8 * (1 - math.exp(-x) * (1 + x))

    def response(x):
        if discipline == "sjf":
            return x + 0.8 / idle(x) ** 2
        return (1 - idle(x)) / idle(x) ** 2 + integrate.quad(lambda t: 1 / idle(t), 0, x)[0]

    exact = integrate.quad(lambda x: response(x) * math.exp(-x), 0, 40)[0]
    assert agrees(
        queue("1s", 0.8, discipline=discipline).simulate(requests=REQUESTS), "mean", exact
    )


def test_a_pure_delay_never_queues():
    result = queue("1s", 500, discipline="delay").simulate()
    assert agrees(result, "p99", math.log(100))
    assert result.replicas["s"].in_flight == pytest.approx(500, rel=0.02)


def test_a_long_call_tree_at_a_high_rate_is_measured_only_once_it_has_filled():
    """Half of the work comes after a wait that outlasts the arrivals of the longest usual run."""
    half = [{"mean": 0.7 / 20_000 / 120}] * 60
    service = {"rate": 20_000, "steps": [*half, {"wait": "1s"}, *half]}
    found = cr.Model.from_dict({"services": {"s": service}}).predict()
    assert found.replicas["s"].in_flight == pytest.approx(0.7 / 0.3, rel=0.15)


@pytest.mark.parametrize("seed", range(6))
def test_littles_law_holds_under_every_discipline_and_balancer(seed):
    random = np.random.default_rng(seed)
    balancer = [
        "random",
        "round-robin",
        "least-request",
        "shortest-queue",
        "power-of-3",
        "idle-queue",
    ][seed]
    replicas = {
        name: {"cores": random.uniform(1, 3), "discipline": name}
        for name in ("ps", "fcfs", "sjf", "srpt")
    }
    web = {"rate": 10, "steps": ["20ms", {"call": "api", "count": 1.5}, {"wait": "30ms"}]}
    api = {"replicas": replicas, "balancer": balancer, "steps": [{"mean": "200ms", "cv": 1.5}]}
    links = [{"from": "web", "to": "api", "delay": "10ms"}]
    result = cr.Model.from_dict({"services": {"web": web, "api": api}, "links": links}).simulate()
    present = result.in_transit + sum(replica.in_flight for replica in result.replicas.values())
    assert present == pytest.approx(
        result.requests / result.seconds * result.latency.mean, rel=2e-3
    )
    busy = sum(r.utilization * r.cores for r in result.replicas.values() if r.service == "api")
    assert busy == pytest.approx(10 * 1.5 * 0.2, rel=0.02)


def test_round_robin_gives_each_server_erlang_arrivals():
    # E2/M/1: sigma solves sigma = (a / (a + 1 - sigma))², and the latency is exponential.
    sigma = min(np.roots([1, -2 * 2.6, 2.6**2, -(1.6**2)]))
    result = queue(
        "1s", 1.6, replicas=["a", "b"], balancer="round-robin", discipline="fcfs"
    ).simulate(requests=REQUESTS)
    assert agrees(result, "p95", math.log(20) / (1 - sigma))


@pytest.mark.parametrize("choices", [2, 3])
def test_power_of_d_nears_the_supermarket_model(choices):
    replicas = [f"r{i}" for i in range(400)]
    result = queue("1s", 320, replicas=replicas, balancer=f"power-of-{choices}").simulate(
        requests=REQUESTS
    )
    limit = sum(0.8 ** ((choices**i - choices) / (choices - 1)) for i in range(1, 8))
    assert result.latency.mean == pytest.approx(limit, rel=0.02)


@pytest.mark.parametrize(
    ("balancer", "choose"),
    [
        ("round-robin", recording.in_turns),
        ("least-request", recording.best_of_two),
        ("shortest-queue", recording.shortest_queue),
        ("idle-queue", recording.idle_first),
    ],
)
def test_balancers_agree_with_the_plain_simulator(balancer, choose):
    near, far = ({"cores": 3, "weight": 1}, {"cores": 2, "weight": 1, "speed": 1.25})
    services = {
        "frontend": {"rate": 26, "steps": ["20ms", {"call": "backend"}, "10ms"]},
        "backend": {
            "replicas": {"near": near, "far": far},
            "balancer": balancer,
            "steps": ["140ms"],
        },
    }
    links = [
        {"from": "frontend", "to": to, "delay": d} for to, d in (("near", "2ms"), ("far", "30ms"))
    ]
    result = cr.Model.from_dict({"phases": 3, "services": services, "links": links}).simulate(
        rate=22
    )
    spans = two_tier(15_000, share=0.5, rate=22, choose=choose)
    assert result.latency.p95 == pytest.approx(np.quantile(latencies(spans), 0.95), rel=0.05)
    near_share = sum(span.host == "10.0.0.2" for span in spans) / 15_000
    assert result.replicas["near"].share == pytest.approx(near_share, abs=0.01)


def test_weighted_least_request_keeps_its_weights_while_idle_and_yields_under_load():
    replicas = {"a": {"weight": 3}, "b": {"weight": 1}}
    model = queue("1s", 1, replicas=replicas, balancer="least-request")
    assert model.simulate(0.001).replicas["a"].share == pytest.approx(0.75, abs=0.005)
    assert model.simulate(1.8).replicas["a"].share < 0.56


def test_a_load_aware_balancer_that_swamps_a_slow_replica_is_overload():
    # Both of its two choices fall on the slow one a quarter of the time.
    model = queue("1s", 5, replicas={"slow": {}, "fast": {"speed": 9}}, balancer="power-of-2")
    assert (model.predict().overloaded, model.predict(3).stable) == (("slow",), True)


def test_many_callers_that_each_take_turns_are_nearly_random():
    def p95(balancer):
        web = {
            "rate": 1.6,
            "replicas": [f"w{i}" for i in range(60)],
            "steps": ["1us", {"call": "api"}],
        }
        api = {"replicas": ["a", "b"], "balancer": balancer, "steps": ["1s"]}
        return cr.Model.from_dict({"services": {"web": web, "api": api}}).predict().latency.p95

    sidecars = p95({"algorithm": "round-robin", "per_caller": True})
    assert 1.1 * p95("round-robin") < sidecars < p95("random")


def test_it_agrees_with_ciw_on_a_network(require):
    require("ciw")
    means = [run_ciw(8000, seed)[1] for seed in range(10)]
    error = np.std(means, ddof=1) / math.sqrt(len(means))
    assert error < 0.01 * np.mean(means)
    assert our_model("fcfs").simulate(requests=2_000_000).latency.mean == pytest.approx(
        np.mean(means), abs=3.5 * error
    )


def test_parallel_calls_take_their_maximum_and_asynchronous_ones_no_time():
    steps = [
        "1us",
        {"parallel": [{"call": "leaf", "count": 3}, {"wait": "1s"}]},
        {"async": ["leaf"]},
    ]
    services = {
        "web": {"rate": 1, "steps": steps},
        "leaf": {"discipline": "delay", "steps": ["1s"]},
    }
    result = cr.Model.from_dict({"services": services}).simulate()
    assert agrees(result, "mean", 1 + 1 / 2 + 1 / 3 + 1 / 4)
    assert agrees(result, "p95", -math.log(1 - 0.95**0.25))
    assert result.replicas["leaf"].in_flight == pytest.approx(4, rel=0.02)


def test_entries_that_share_a_callee_each_get_their_own_latency():
    endpoints = {
        "once": {"rate": 0.2, "steps": ["1us", {"call": "db"}]},
        "retried": {"rate": 0.1, "steps": ["1us", {"call": "db", "count": [0, 0.5, 0.3, 0.2]}]},
        "cron": {"background_rate": 0.13, "steps": ["1us", {"call": "db"}]},
    }
    result = cr.Model.from_dict(
        {"services": {"web": {"endpoints": endpoints}, "db": {"steps": ["1s"]}}}
    ).simulate(requests=REQUESTS)
    assert agrees(result.entries["web:once"], "mean", 2)
    assert agrees(result.entries["web:retried"], "mean", 2 * 1.7)


def test_a_changing_rate_is_followed(tmp_path):
    model, file = queue("1ms", 1, cores=100), tmp_path / "rates.csv"
    file.write_text("seconds,rate\n0,100\n100,0\n200,400\n")
    for arrivals in (
        file,
        [(0, 100), (100, 0), (200, 400)],
        lambda t: (100, 0, 400)[int(t // 100)],
    ):
        times = model.simulate(arrivals=arrivals, duration=300).request_frame().arrival
        assert np.histogram(times, [0, 99, 101, 199, 201, 300])[0][::2] == pytest.approx(
            [9900, 0, 39_600], rel=0.03
        )


def test_a_passing_overload_builds_the_backlog_that_it_should():
    model = queue({"mean": "10ms", "cv": 0.2}, 1, discipline="fcfs")
    frame = model.simulate(arrivals=[(0, 150), (200, 10)]).request_frame()
    assert frame.latency.max() == pytest.approx(100, rel=0.05)
    assert frame.latency.iloc[-1] < 0.1


def test_arrivals_on_a_beat_are_replayed_only_on_request(fit):
    spans = [
        recording.Span(i + 1, 1, 0, 2, "s", "s", "GET /", i / 10, i / 10 + 0.07) for i in range(600)
    ]
    model = fit(spans, {"s": 1})
    assert model.recording.arrivals == "poisson"
    assert model.simulate("1.3x", arrivals="recorded").latency.p99 == pytest.approx(0.07, rel=1e-3)
    assert model.predict().latency.p99 > 0.5


def test_a_seed_fixes_the_run():
    model = cr.examples.two_backends()
    assert model.simulate(seed=1) == model.simulate(seed=1) != model.simulate(seed=2)
    assert model.simulate(requests=100_003).requests == 100_003


def test_spans_are_the_simulated_requests_and_fit_back_to_the_model(tmp_path):
    steps = [
        "5ms",
        {"parallel": ["api", {"wait": "30ms", "name": "SELECT"}]},
        {"async": ["mail"]},
        "2ms",
    ]
    replicas = {"a": {"pool": "x"}, "b": {"pool": "x"}, "c": {"pool": "y"}}
    services = {
        "web": {"rate": 60, "steps": steps},
        "api": {"replicas": replicas, "cores": 2, "balancer": "round-robin", "steps": ["60ms"]},
        "mail": {"steps": ["5ms"]},
    }
    model = cr.Model.from_dict(
        {"phases": 2, "services": services, "links": [{"from": "web", "to": "api", "delay": "1ms"}]}
    )
    result = model.simulate(spans=tmp_path / "spans.json")
    spans = cr.read_traces(tmp_path / "spans.json", pool_by="pool")
    summary, refitted = cr.inspect(spans), cr.fit(spans)
    assert (summary.traces, summary.spans, summary.orphans) == (10_000, 60_000, 0)
    assert summary.latency.p95 == pytest.approx(result.latency.p95, rel=1e-5)
    assert refitted.to_dict()["services"]["api"]["balancer"]["between_pools"] == "round-robin"
    assert refitted.predict(75).latency.p95 == pytest.approx(model.predict(75).latency.p95, rel=0.1)
    span = json.loads((tmp_path / "spans.json").read_text().splitlines()[0])["resourceSpans"][0][
        "scopeSpans"
    ][0]["spans"][0]
    assert (len(span["traceId"]), len(span["spanId"]), type(span["startTimeUnixNano"])) == (
        32,
        16,
        str,
    )


def test_the_simulated_distribution_is_that_of_mm1():
    times = np.array([-1, 0.5, 2, 8, np.inf])
    assert queue("1s", 0.5, discipline="fcfs").cdf(times) == pytest.approx(
        np.maximum(1 - np.exp(-times / 2), 0), abs=0.005
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"requests": 0}, "^requests: 0"),
        ({"requests": 1e10}, "from 1 to 50,000,000"),
        ({"requests": 10, "duration": 5}, "both set the length"),
        ({"duration": "5 parsecs"}, "not a time"),
        ({"duration": 1e-9}, "No request arrived"),
        ({"seed": -1}, "negative"),
        ({"arrivals": "recorded"}, "holds no arrivals"),
        ({"arrivals": "poison"}, "Did you mean 'poisson'"),
        ({"arrivals": [(5, 1), (2, 1)]}, "rising seconds"),
        ({"arrivals": [(0, 1)]}, "no end"),
        ({"arrivals": lambda t: 1}, "no end"),
        ({"arrivals": [(0, 1), (9, 2)], "rate": 3}, "both set the rate"),
    ],
)
def test_a_wrong_request_is_refused(options, message):
    with pytest.raises(cr.InputError, match=message):
        cr.examples.two_backends().simulate(**options)
