"""Periods, scopes and untidy samples, in a real Prometheus."""

import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cloudrudder as cr
from benchmarks.reference.prometheus import Samples
from cloudrudder.metrics.prometheus import plan_windows
from tests.metrics.exporters import CPU, END, HOUR, TIMES, cpu, histogram, istio

ODD = ('a"b', "a\\b", "a.b", "a|b", "a b(", "é\n", '"} or vector(1) #')
HTTP = "http_server_request_duration_seconds"
DAY = 86_400


def changed(namespace, values, times=TIMES):
    return cpu(namespace, "web-0", 0.5)._replace(times=times, values=values)


def untidy():
    used = 0.5 * (TIMES - TIMES[0])
    restart = TIMES.searchsorted(END - 1790)
    yield changed("reset", np.where(np.arange(len(used)) > restart, used - used[restart], used))
    yield cpu("gap", "web-0", 0.5, times=TIMES[abs(TIMES - (END - 1800)) > 300])
    for name, value in (("nan", np.nan), ("inf", np.inf)):
        yield changed(name, np.where(abs(TIMES - (END - 1800)) < 300, value, used))
    yield changed("step", 1000 + np.maximum(TIMES - (END - 1800), 0))
    yield cpu("slow", "web-0", 0.5, times=TIMES[::8])
    yield cpu("long", "web-0", 0.5, times=np.arange(END - 41 * DAY, END + 600, 60.0))
    for phase in (0, 20, 40):
        namespace = f"flushed{phase}"
        yield cpu(namespace, "web-0", 0.5)
        for one in istio(namespace, "web", 10):
            flushes = (TIMES - phase) // 60 * 60 - TIMES[0]
            yield one._replace(values=np.interp(flushes + 100, TIMES - TIMES[0], one.values))
    yield cpu("seldom", "web-0", 0.5)
    yield Samples("istio_requests_total", istio("seldom", "web", 1)[0].labels, TIMES, TIMES // 290)
    for name in (*ODD, "axb", "a", "b"):
        yield cpu(name, "web-0", 0.5, team=name)
    for name, cores in (("east", 1), ("west", 2)):
        yield cpu("federated", "web-0", cores, cluster=name)
    for name in ("a", "b"):
        yield from istio(name, "web", 3, source_workload_namespace="a", team=name)
        yield from histogram(HTTP, 3, 0.1, {}, job="api", k8s_namespace_name=name, team=name)


@pytest.fixture(scope="module")
def url(prometheus_with):
    return prometheus_with(untidy())


def used(url, namespace, **options):
    return cr.read_metrics(url, namespace=namespace, **(HOUR | options)).to_frame()


def test_a_counters_reset_is_repaired(url):
    assert used(url, "reset")["cpu"].tolist() == pytest.approx([0.5] * 120)


@pytest.mark.parametrize("namespace", ["gap", "nan", "inf"])
def test_windows_without_numbers_are_left_out_and_not_taken_for_idle(url, namespace):
    frame = used(url, namespace).set_index("time")
    assert frame["2026-01-01 11:25:30":"2026-01-01 11:34:00"].empty
    assert 98 <= len(frame) <= 101
    assert frame["cpu"].median() == pytest.approx(0.5)
    assert frame["cpu"].max() == pytest.approx(0.5)


def test_a_change_shows_in_the_window_in_which_it_happened(url):
    assert used(url, "step")["cpu"].tolist() == pytest.approx([0] * 59 + [0.1] + [1] * 60)


def test_windows_are_long_enough_for_slow_scrapes(url):
    frame = used(url, "slow")
    assert (set(frame["seconds"]), frame["cpu"].tolist()) == ({240}, pytest.approx([0.5] * 15))


@pytest.mark.parametrize("phase", [0, 20, 40])
def test_a_collector_that_flushes_each_minute_gives_the_true_rate_in_every_window(url, phase):
    frame = used(url, f"flushed{phase}")
    assert (set(frame["seconds"]), frame["rate"].tolist()) == ({120}, pytest.approx([10] * 30))


def test_a_service_that_is_seldom_called_does_not_make_all_windows_long(url):
    assert set(used(url, "seldom")["seconds"]) == {120}


def test_a_range_of_more_points_than_the_server_gives_has_each_window_once(url):
    frame = cr.read_metrics(url, namespace="long", until=str(END), history="40d").to_frame()
    assert len(frame) > 11_000
    assert frame["seconds"].sum() == pytest.approx(40 * DAY, abs=300)
    assert frame["time"].diff().dt.total_seconds()[1:].tolist() == frame["seconds"][:-1].tolist()
    assert frame["cpu"].to_numpy() == pytest.approx(0.5)


def test_a_period_that_ends_now_does_not_count_the_future_as_idle(prometheus_with, monkeypatch):
    now = int(time.time())
    url = prometheus_with([cpu("shop", "web-0", 0.5, times=now - np.arange(50.0, 3600, 60)[::-1])])
    monkeypatch.setattr("cloudrudder.metrics.prometheus.time", SimpleNamespace(time=lambda: now))
    frame = cr.read_metrics(url, since=str(now - 1200), until=str(now)).to_frame()
    assert frame["cpu"].tolist() == pytest.approx([0.5] * 10)


def test_a_query_with_too_many_samples_is_halved_until_it_fits(prometheus_with):
    pods = [
        cpu("shop", f"web-{i}", 1)._replace(values=i * (TIMES - TIMES[0]) ** 2) for i in range(20)
    ]
    expected = cr.read_metrics(prometheus_with(pods), **HOUR).to_frame("pod")
    found = cr.read_metrics(prometheus_with(pods, "--query.max-samples=500"), **HOUR)
    assert len(expected) == 2400
    pd.testing.assert_frame_equal(found.to_frame("pod"), expected)
    with pytest.raises(
        cr.InputError, match="single window is too much.*too many samples.*namespace"
    ):
        cr.read_metrics(prometheus_with(pods, "--query.max-samples=5"), **HOUR)


@pytest.mark.parametrize("label", [None, {"cluster": ["east", "west"]}])
def test_several_clusters_are_not_mixed(url, label):
    with pytest.raises(cr.InputError, match="several clusters.*east, west.*'cluster': 'east'"):
        used(url, "federated", label=label)
    assert used(url, "federated", label={"cluster": "west"})["cpu"].to_numpy() == pytest.approx(2)


@pytest.mark.parametrize("names", [*([name] for name in ODD), ODD])
def test_names_stay_text(url, names):
    assert set(used(url, names)["namespace"]) == set(names)
    assert set(used(url, (), label={"team": names})["namespace"]) == set(names)


def test_a_labels_name_cannot_hold_promql(url):
    with pytest.raises(cr.InputError, match="only letters"):
        used(url, (), label={'a="b"} or {c': "d"})


@pytest.mark.parametrize(
    "options",
    [
        {"namespace": "none", "label": {"team": "none"}},
        {"since": "2020-01-01", "until": "2020-01-02"},
    ],
)
def test_an_empty_result_says_what_is_needed(url, options):
    with pytest.raises(cr.InputError, match=f"neither processor use nor request counts.*{CPU}"):
        cr.read_metrics(url, **(HOUR | options))


def test_a_folder_gives_the_same_part_as_the_server(url, tmp_path):
    def held(metrics):
        facts = metrics.timeline.facts.items()
        return {(fact, str(one.labels)): one.values.tolist() for fact, own in facts for one in own}

    teams = {"team": ["a", "b"]}
    cr.collect(tmp_path, prometheus=url, label=teams, **HOUR)
    assert held(cr.read_metrics(tmp_path)) == held(cr.read_metrics(url, label=teams, **HOUR))
    part = held(cr.read_metrics(tmp_path, namespace="a"))
    assert part == held(cr.read_metrics(url, label=teams, namespace="a", **HOUR))
    assert len(part) < len(held(cr.read_metrics(tmp_path)))
    for options in ({"since": "10min"}, {"history": "10min"}):
        period = cr.read_metrics(tmp_path, **options).period
        assert period == "2026-01-01T11:50:00Z to 2026-01-01T12:00:00Z"
    with pytest.raises(cr.InputError, match="no metrics are left"):
        cr.read_metrics(tmp_path, since="2027-01-01")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("nowhere", {}, "neither a URL nor a folder"),
        (None, {"since": "5min", "until": "10min"}, "nothing to read"),
        (None, {"since": "yesterday"}, "not a time"),
        (None, {"history": "-1d"}, "history"),
    ],
)
def test_bad_arguments_are_named(url, source, options, message):
    with pytest.raises(cr.InputError, match=message):
        cr.read_metrics(source or url, **options)


@given(st.integers(1, 30 * DAY), st.integers(0, 30 * DAY), st.floats(0.1, 400))
def test_windows_cover_the_period_without_gaps(length, history, interval):
    earliest = END - length - history
    planned = plan_windows(earliest, END - length, END, interval)
    assert [one.end for one in planned] == [*(one.start for one in planned[1:]), END]
    assert abs(planned[0].start - earliest) <= max(one.step for one in planned)
    assert all(one.step >= 2 * round(interval) and 0 < one.size <= 11_000 for one in planned)
