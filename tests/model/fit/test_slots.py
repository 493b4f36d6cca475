"""Workers, connections, locks and fan-out, found in what the independent simulator recorded."""

import csv
import heapq
import math
from dataclasses import replace

import numpy as np
import pytest

import cloudrudder as cr
from benchmarks.reference.system import Application, Host, Peer, dependency, service
from cloudrudder.model.application.call_tree import Group, Wait
from cloudrudder.model.application.slots import Slots
from cloudrudder.model.fit.given_limits import LimitOptions
from cloudrudder.model.fit.slots.averages import mean_wait, queueing_waits
from cloudrudder.model.fit.slots.siblings import shared_by_siblings
from cloudrudder.model.fit.survey import take_survey, usable_traffic
from cloudrudder.traces.spans import Kind
from tests.recording import CLIENT, SERVER, Span, write_otlp

INF, WORK, QUERY, LINK = math.inf, 0.005, 0.06, 0.001
CORES = {"web": 16, "api": 16}


def shop(web=INF, api=INF, to_api=INF, to_db=INF, db=INF, pods=1, rate=25.0, **more):
    """web calls api, which calls db. Each size is by replica."""
    fronts = [Host(f"web-{n}", 16, workers=web) for n in range(pods)]
    backs = [Host(f"api-{n}", 16, delay=LINK, workers=api) for n in range(pods)]
    is_sync = more.get("process_ids", False)
    services = [
        service("web", fronts, [WORK] * 2, [[1]], peers={"api": Peer(to_api)}, sync=is_sync),
        service("api", backs, [WORK] * 2, [[2]], peers={"db": Peer(to_db)}),
        dependency("db", QUERY, db),
    ]
    return Application(1, "", rate * pods, services, **more)


@pytest.fixture
def read(reference, tmp_path):
    def recorded(application, seconds=100):
        return cr.read_traces(reference.record(application, seconds, tmp_path / "traces.json"))

    return recorded


def survey(spans, **given):
    return take_survey(usable_traffic(spans), LimitOptions(**given))


def limits(spans, **given):
    seen = survey(spans, **given)
    found = dict(seen.slots.dependencies)
    for n, label in enumerate(seen.tree.names.labels):
        found[label] = seen.slots.workers[n]
        found |= {f"{label}:{peer}": one for peer, one in seen.slots.connections[n].items()}
    return {name: one.size for name, one in found.items() if one.is_limit}


def query(model):
    steps = (step for one in model.application.endpoints.values() for step in one.steps)
    calls = (call for step in steps if isinstance(step, Group) for call in step.calls)
    return next(call for call in calls if isinstance(call, Wait) and call.peer == "db")


def both(name, size):
    return {name.format(n): size for n in (0, 1)}


CASES = {
    "entry": (shop(web=3), {"web-0": 3}),
    "entry with a log": (shop(web=3, edge_log=True), {"web-0": 3}),
    "maxconn": (shop(web=3, edge_log=True, maxconn=True), {"web-0": 3}),
    "threads": (shop(api=3, pods=2), both("api-{}", 3)),
    "pool": (shop(to_db=3, pods=2), both("api-{}:db", 3)),
    "pool in the span": (shop(to_db=3, pods=2, pool_wait_in_span=True), both("api-{}:db", 3)),
    "pool to a service": (shop(to_api=3), {"web-0:api": 3}),
    "that in the span": (shop(to_api=3, pods=2, pool_wait_in_span=True), both("web-{}:api", 3)),
    "lock": (shop(db=1, pods=2, rate=5), {"db": 1}),
    "dependency": (shop(db=5, pods=2), {"db": 5}),
    "pool as large as the threads": (shop(api=3, to_db=3), {"api-0": 3}),
    "pool behind threads": (shop(api=4, to_db=2, rate=22), {"api-0": 4, "api-0:db": 2}),
    "moving load": (shop(api=3, load=(0.2, 1.0, 0.5)), {"api-0": 3}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_limit_is_found_where_its_wait_is_and_is_no_work_or_delay(read, case):
    application, expected = CASES[case]
    spans = read(application)
    assert limits(spans) == expected
    model = cr.fit(spans, cores=CORES, back_test=False, method="fluid")
    assert query(model).delay.mean == pytest.approx(QUERY, rel=0.05)
    assert all(link.delay.mean < 1.5 * LINK for link in model.application.links)
    idle = model.predict(0.01, method="fluid").latency.mean
    assert idle == pytest.approx(4 * WORK + 2 * LINK + QUERY, rel=0.05)


@pytest.mark.parametrize("case", ["entry", "entry with a log", "pool"])
def test_the_latency_at_a_higher_load_includes_the_wait(reference, read, case):
    application = CASES[case][0]
    model = cr.fit(read(application, 300), cores=CORES, back_test=False)
    busier = application.at(1.15 * application.rate, {})
    truth = reference.run(busier, 200_000).p95
    assert model.predict(busier.rate).latency.p95 == pytest.approx(truth, rel=0.12)


def test_the_wait_before_an_entry_is_estimated_without_a_log(reference, tmp_path):
    traces, log = reference.record(shop(web=3, edge_log=True), 300, tmp_path / "traces.json")
    alone, joined = (survey(cr.read_traces(files)) for files in (traces, [traces, log]))
    estimated, measured = (one.recorded[one.tree.visits.is_entry] for one in (alone, joined))
    assert measured.mean() > 1.2 * (4 * WORK + QUERY)
    assert estimated.mean() == pytest.approx(measured.mean(), rel=0.05)
    assert np.quantile(estimated, 0.95) == pytest.approx(np.quantile(measured, 0.95), rel=0.08)


@pytest.mark.parametrize(
    "application",
    [
        shop(pods=2),
        shop(load=(0.1, 2.0, 0.1, 0.1)),
        shop(clients=4, think=0.0),
        shop(clients=4, think=0.02),
        shop(clients=1, think=0.05),
    ],
    ids=["open", "a burst", "clients that never pause", "clients that hardly do", "one client"],
)
def test_no_limit_is_invented(read, application):
    assert limits(read(application)) == {}


def test_a_dependency_that_shares_its_processor_has_no_slots(read):
    application = shop()
    application.services[2] = replace(application.services[2], hosts=[Host("db", 2)])
    assert limits(read(application)) == {}


def test_a_coarse_clock_and_lost_spans_do_not_hide_a_limit(read):
    spans = read(shop(api=3, to_db=2, rate=22))
    start, end = (times // 10**6 * 10**6 for times in (spans.start, spans.end))
    is_kept = np.random.default_rng(0).random(spans.trace.max() + 1)[spans.trace] > 0.02
    blurred = replace(spans, start=start, end=end).taken(is_kept)
    assert limits(blurred) == {"api-0": 3, "api-0:db": 2}


def test_abandoned_attempts_still_hold_their_workers(read):
    application = shop(api=3)
    web = replace(application.services[0], peers={"api": Peer(timeout=0.15)})
    assert limits(read(replace(application, services=[web, *application.services[1:]]))) == {
        "api-0": 3
    }


def test_processes_give_the_workers_at_a_light_load_though_they_restart(read):
    spans = read(shop(web=6, rate=8, process_ids=True))
    assert limits(spans) == {"web-0": 6}
    is_later = spans.start[np.unique(spans.trace, return_index=True)[1]] > np.median(spans.start)
    names = (*spans.names, *(f"{name} again" for name in spans.names))
    worker = spans.worker + len(spans.names) * (is_later[spans.trace] & (spans.worker > 0))
    assert limits(replace(spans, names=names, worker=worker)) == {"web-0": 6}


def test_the_last_recording_says_what_the_limit_is_today(read):
    fewer, more = read(shop(api=3)), read(shop(api=5, rate=45))
    assert limits([fewer, more]) == {"api-0": 5}
    assert limits([more, fewer]) == {"api-0": 3}


@pytest.mark.parametrize("at_once", [2, INF])
def test_a_bounded_fan_out_is_not_replayed_as_a_lag(read, at_once):
    web = service("web", [Host("web", 16)], [WORK] * 2, [[1] * 5], fan_out=at_once)
    seen = survey(read(Application(1, "", 5, [web, service("api", [Host("api", 16)], [0.03])])))
    (group,) = (group for groups in seen.shapes.groups for group in groups)
    assert (group.mode, group.at_once or INF) == ("parallel", at_once)
    assert seen.shapes.lag.max() < 1e-4


def pooled_queries(size, held_on, count=2500):
    """As SQLAlchemy's instrumentation writes them: the wait is in a span of its own."""
    random, free, spans, now = np.random.default_rng(0), [0.0] * size, [], 0.0
    for trace in range(1, count + 1):
        now += random.exponential(1 / 20)
        began = max(now + 0.002, heapq.heappop(free)) + 0.0001
        ended = began + random.gamma(4, QUERY / 4)
        heapq.heappush(free, ended + held_on)
        spans += [
            Span(trace, 1, 0, SERVER, "api", "api-0", "GET /", now, ended + held_on + 0.001),
            Span(trace, 2, 1, CLIENT, "api", "api-0", "connect", now + 0.002, began),
            Span(trace, 3, 1, CLIENT, "api", "api-0", "SELECT", began, ended),
        ]
    return spans


def test_a_checkout_and_its_query_are_one_call_that_lasts_as_long_as_it_holds(tmp_path):
    spans = cr.read_traces(write_otlp(tmp_path / "f", pooled_queries(2, held_on=0.003)))
    peer = (spans.kind == Kind.CLIENT) * len(spans.names)
    spans = replace(spans, names=(*spans.names, "db"), peer=peer)
    model = cr.fit(spans, method="fluid")
    assert model.application.replicas[0].connections == {"db": Slots(2, source="estimated")}
    queries = (spans.end - spans.start)[spans.operation == spans.names.index("SELECT")]
    assert query(model).delay.mean == pytest.approx(queries.mean() / 1e9 + 0.003, abs=0.0005)


def test_without_a_limit_the_cautious_end_has_what_was_seen(read):
    spans = read(shop(rate=4))
    rows = (spans.kind == Kind.SERVER) & (spans.service == spans.names.index("api"))
    start, end = spans.start[rows], spans.end[rows]
    most = ((start <= start[:, None]) & (end - 10**6 > start[:, None])).sum(axis=1).max()
    model = cr.fit(spans, cores=CORES, back_test=False)
    assert model.application.replicas[0].workers == Slots.unknown(most)
    prediction = model.predict(1.1 * most / (2 * WORK + QUERY))
    assert prediction.latency.p95 < 0.2
    assert prediction.latency_interval.p95[1] == INF


def sampled(spans):
    return replace(spans, kept=np.full(len(spans), 0.2)).taken(spans.trace % 5 == 0)


def test_a_sample_proves_slots_by_littles_law(read):
    workers = survey(sampled(read(shop(rate=200), 20))).slots.workers
    in_use = 200 * (2 * WORK + QUERY)
    assert not workers[0].is_limit
    assert in_use < workers[0].at_least < 1.5 * in_use


def test_a_given_size_takes_the_wait_out_of_a_sample(read):
    spans = sampled(read(shop(db=2), 400))
    unaware, told = (cr.fit(spans, workers=given, method="fluid") for given in ({}, {"db": 2}))
    assert query(unaware).delay.mean > 1.4 * QUERY
    assert query(told).delay.mean == pytest.approx(QUERY, rel=0.12)


def test_a_flag_wins_unless_the_traces_rule_it_out(read):
    spans = read(shop(api=3))
    for size in (8, INF):
        model = cr.fit(spans, workers={"api": size}, method="fluid")
        assert model.application.replicas[0].workers == Slots(size)
    model = cr.fit(spans, workers={"api": 3}, connections={"db": 5}, timeout={"api": "2s"})
    assert model.application.links[0].delay.mean < 1.5 * LINK
    assert model.application.replicas[0].connections == {"db": Slots(5)}
    assert model.application.policies["web", "api"].timeout == 2
    with pytest.raises(cr.InputError, match="api-0 serving 3 requests at once"):
        cr.fit(spans, workers={"api": 2})
    with pytest.raises(cr.InputError, match="3 calls from api-0 to db at once"):
        cr.fit(spans, connections={"db": 1})


def test_only_pods_of_one_workload_and_new_ones_share_what_was_proven():
    own = {0: Slots.unknown(5), 1: Slots.unknown(3), 2: Slots.unknown(1)}
    shared = shared_by_siblings(own, [None] * 3, [False, False, True])
    assert [one.at_least for one in shared.values()] == [5, 3, 3]
    shared = shared_by_siblings(own, ["blue", "green", "blue"], [False] * 3)
    assert [one.at_least for one in shared.values()] == [5, 3, 5]


@pytest.mark.parametrize(
    ("load", "size", "wait"), [(0.5, 1, 1.0), (1.0, 2, 1 / 3), (2.0, 3, 4 / 9)]
)
def test_the_mean_wait_is_erlangs(load, size, wait):
    assert mean_wait(load, size) == pytest.approx(wait)


@pytest.mark.parametrize("source", ["load5", "load5/traces.pb.gz"])
def test_a_light_recording_of_gunicorn_foresees_where_it_breaks(real_traces, source):
    model = cr.fit(cr.read_traces(real_traces / "gunicorn" / source))
    workers = {one.name: one.workers.size for one in model.application.replicas}
    assert workers == {"api-a": INF, "api-b": INF, "api-c": 2, "web-1": 8}
    assert model.predict(7.5).latency_interval.p95[1] < 1.5 < model.predict(11).latency.p95
    with (real_traces / "gunicorn/truth.csv").open() as file:
        for row in csv.DictReader(file):
            if (rate := float(row["measured_per_s"])) <= 12:
                low, high = model.predict(rate).latency_interval.p95
                assert low <= float(row["p95_s"]) <= high


def test_a_light_recording_of_gunicorn_gives_its_capacity(real_traces):
    model = cr.fit(cr.read_traces(real_traces / "gunicorn/load5"))
    assert 7.5 <= cr.capacity(model, "p95=1.5s").max_rate <= 11


@pytest.mark.parametrize(("load", "variation"), [(0.3, 0), (0.6, 0.5), (0.9, 4)])
def test_the_wait_for_one_slot_is_pollaczek_and_khinchines(load, variation):
    wait = load / (1 - load) * (1 + variation) / 2
    assert queueing_waits(load, 1, 1.0, variation) == pytest.approx(wait)
