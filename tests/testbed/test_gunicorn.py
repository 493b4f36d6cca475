"""The gunicorn application, running."""

import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest

import cloudrudder as cr
from tests.conftest import require_program
from tests.testbed.test_cleanup import COMMAND, descendants, living
from tests.testbed.test_live import eventually, is_healthy, measured_once

EVEN = {"api-a": 1, "api-b": 1, "api-c": 1}


def require_shop(require_testbed, require):
    require_testbed()
    require_program("postgres")
    require("gunicorn")


@pytest.fixture(scope="module")
def bed(require_testbed, require):
    require_shop(require_testbed, require)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PGOPTIONS", "-c statement_timeout=1")  # a user's setting, to be ignored
        with cr.Testbed(
            app="gunicorn",
            rate=40,
            weights=EVEN,
            workers={"web": 24, "api-a": 3},
            connections={"api:db": 2},
        ) as running:
            yield running


def spans_of(bed):
    return cr.read_traces(bed.span_files).to_frame()


def most_at_once(spans):
    starts = (spans.start - spans.start.min()).dt.total_seconds()
    times = np.concatenate([starts + spans.duration, starts])
    changes = np.repeat([-1, 1], len(spans))
    return changes[np.argsort(times, kind="stable")].cumsum().max()


def test_every_tier_is_traced_and_the_log_has_the_edge(bed):
    measured_once(bed, is_healthy)
    eventually(lambda: all(file.stat().st_size for file in bed.span_files))
    for source in (bed.span_files, bed.access_log):
        services = cr.inspect(cr.read_traces(source)).services
        assert {name: set(one.replicas) for name, one in services.items()} == {
            "web": {"web"},
            "api": set(EVEN),
        }
    assert "db" in set(spans_of(bed).peer)


def test_overload_fills_the_threads_and_the_pool_and_calls_time_out_and_are_retried(bed):
    def once_a_call_is_retried():
        spans = spans_of(bed)
        calls = spans[(spans.service == "web") & (spans.kind == "client")]
        return calls.trace.duplicated().any() and [spans, calls]

    bed.set_weights({"api-a": 1, "api-b": 0, "api-c": 0})
    try:
        measured = measured_once(bed, lambda m: m.backends["api-a"].in_flight > 12)
        spans, calls = eventually(once_a_call_is_retried)
    finally:
        bed.set_weights(EVEN)
    assert measured.cost() > 12
    assert (calls.status != "ok").any()
    api = spans[spans.replica == "api-a"]
    assert most_at_once(api[api.kind == "server"]) == 3
    assert most_at_once(api[api.operation.str.startswith("SELECT")]) == 2
    web = spans[(spans.service == "web") & (spans.kind == "server")]
    assert {most_at_once(one) for _, one in web.groupby("worker", observed=True)} == {1}
    assert 12 < web.worker.nunique() <= 24
    measured_once(bed, is_healthy)


def test_a_killed_replica_gives_errors_until_it_is_started_again(bed):
    bed.kill_backend("api-b")
    measured_once(bed, lambda m: m.errors and not m.backends["api-b"].requests)
    bed.start_backend("api-b")
    measured_once(bed, is_healthy)


def test_what_only_the_emulated_application_can_do_is_refused(bed):
    with pytest.raises(cr.InputError, match="Use `kill_backend`"):
        bed.fail_backend("api-a")
    with pytest.raises(cr.InputError, match="no written model"):
        bed.model()


def test_it_listens_on_loopback_only_and_leaves_nothing_when_it_is_killed(
    require_testbed, require, tmp_path
):
    require_shop(require_testbed, require)
    flags = ["--app", "gunicorn", "--workers", "web=2", "--connections", "db=1"]
    flags += ["--duration", "1min", "--folder", tmp_path]
    with subprocess.Popen([*COMMAND, *flags], stdout=subprocess.PIPE, text=True) as command:
        try:
            next(line for line in command.stdout if "folder" in line)
            started = descendants(command.pid, living())
            processes = [psutil.Process(pid) for pid in started]
            database = [one for one in processes if one.name() == "postgres"]
            clients = [one for one in database if "testbed postgres" in " ".join(one.cmdline())]
            data, users = Path(database[0].cwd()), {one.uids().real for one in database}
            hosts = {end.laddr.ip for one in processes for end in one.net_connections()}
        finally:
            command.kill()
    assert (len(clients), hosts) == (3, {"127.0.0.1"})
    assert 0 not in users
    eventually(lambda: not started & set(living()))
    assert not data.parent.exists()
