"""A proxy's log, read together with the traces of the same requests."""

from dataclasses import replace

import numpy as np
import pytest

import cloudrudder as cr
from benchmarks.reference.system import Application, Host, Peer, service
from cloudrudder.traces.edge_log import with_log, with_logs_joined
from cloudrudder.traces.spans import Role

HOUR = 3600 * 10**9


def application(queue=np.inf, **more):
    hosts = [Host(f"web-{n}", 4, workers=2, queue=queue) for n in (0, 1)]
    return Application(1, "", 50, [service("web", hosts, [0.05])], edge_log=True, **more)


@pytest.fixture(scope="module")
def files(reference, tmp_path_factory):
    return reference.record(application(), 40, tmp_path_factory.mktemp("edge") / "traces.json")


def latencies(spans):
    return np.sort((spans.end - spans.start)[spans.parent < 0]) / 1e9


def test_each_request_counts_once_with_the_clients_latency(files):
    traces, log, both = (cr.read_traces(one) for one in (*files, files))
    assert latencies(log).mean() > 1.2 * latencies(traces).mean()
    assert latencies(both) == pytest.approx(latencies(log), abs=0.003)
    assert cr.inspect(both).services["web"].replicas == ["web-0", "web-1"]


@pytest.mark.parametrize("skew", [0, 300_000_000, -2 * HOUR], ids=["none", "300 ms", "a zone"])
def test_the_log_may_have_other_names_and_another_clock(files, skew):
    traces, log = map(cr.read_traces, files)
    names = tuple(name.replace("web", "backend") for name in log.names)
    other = replace(log, names=names, start=log.start + skew, end=log.end + skew, whereabouts={})
    both = with_log(traces, other)
    assert list(cr.inspect(both).services) == ["web"]
    assert len(latencies(both)) == len(latencies(log))
    assert latencies(both).mean() == pytest.approx(latencies(log).mean(), rel=0.02)


def test_a_log_in_a_list_joins_the_recording_that_it_covers(files):
    traces, log = map(cr.read_traces, files)
    assert cr.fit([log, traces], method="fluid").recording.requests == len(latencies(log))
    later = replace(log, start=log.start + HOUR // 7, end=log.end + HOUR // 7)
    assert with_logs_joined([traces, later]) == [traces, later]


def test_a_log_of_other_requests_keeps_its_services(files, reference, tmp_path):
    files_of = Application(2, "", 30, [service("files", [Host("f", 4)], [0.05])], edge_log=True)
    _, log = reference.record(files_of, 40, tmp_path / "traces.json")
    summary = cr.inspect(cr.read_traces([files[0], log]))
    assert sorted(summary.services) == ["files", "web"]
    assert summary.rate == pytest.approx(80, rel=0.06)


def test_the_log_tells_the_rate_of_traces_that_were_sampled(files):
    traces, log = map(cr.read_traces, files)
    both = with_log(traces.taken(traces.trace % 4 == 0), log)
    assert cr.inspect(both).rate == pytest.approx(cr.inspect(log).rate, rel=0.03)


@pytest.mark.parametrize("more", [{"queue": 1}, {"outside": Peer(timeout=0.12)}], ids=str)
def test_what_the_proxy_failed_counts_once_as_failed(reference, tmp_path, more):
    files = reference.record(application(**more), 40, tmp_path / "traces.json")
    log, both = cr.read_traces(files[1]), cr.read_traces(files)
    failed = [int((one.failed & (one.parent < 0)).sum()) for one in (log, both)]
    assert failed[0] == failed[1] > 50
    assert len(latencies(both)) == pytest.approx(len(latencies(log)), abs=2)
    assert (both.role == Role.OWN_ANSWER).sum() == pytest.approx(
        failed[0] * ("queue" in more), abs=2
    )


def test_a_real_log_of_both_tiers_adds_nothing_but_the_wait(real_traces):
    summary = cr.inspect(cr.read_traces(real_traces / "gunicorn/load5"))
    assert summary.entries["web:GET /product"].requests == 1180
    assert [one.replicas for one in summary.services.values()] == [
        ["api-a", "api-b", "api-c"],
        ["web-1"],
    ]
    assert summary.latency.mean == pytest.approx(0.512, rel=0.02)
