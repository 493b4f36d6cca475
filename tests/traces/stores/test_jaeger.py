"""A real Jaeger 1.31 by both of its APIs, and a stand-in for the newest."""

import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import psutil
import pytest
import urllib3

import cloudrudder as cr
from tests.conftest import require_program
from tests.loopback import Reply, answering, forwarded
from tests.traces.stores.collected import MINUTE, assert_holds, in_minute
from tests.traces.stores.stand_ins import END, SECOND, NewJaeger, Trace, random_traces

_TCP = (
    *("admin.http", "collector.grpc-server", "collector.http-server", "collector.zipkin"),
    *("http-server", "query.grpc-server", "query.http-server"),
)
_UDP = ("jaeger-binary", "jaeger-compact", "zipkin-compact")
EDGES = [Trace(i + 1, (END - back) * SECOND) for i, back in enumerate((0, 5, 10, 60))]
TRACES = [*random_traces(1300, 8), *random_traces(300, 70, seed=1), *EDGES]
"""The first window of `collect` has more than one search returns."""


def zipkin_spans(trace):
    for service, own, parent, start, end in trace.spans:
        yield {
            "traceId": f"{trace.id:032x}",
            "id": f"{own:016x}",
            "name": "get /",
            "kind": "SERVER",
            "timestamp": start // 1000,
            "duration": (end - start) // 1000,
            "localEndpoint": {"serviceName": service},
        } | ({"parentId": f"{parent:016x}"} if parent else {})


def wait_for(is_ready):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(urllib3.exceptions.HTTPError):
            if is_ready():
                return
        time.sleep(0.05)
    pytest.fail("Jaeger is not ready")


@pytest.fixture(scope="module")
def jaeger(tmp_path_factory):
    with ExitStack() as stack:
        holders = {n: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for n in _TCP}
        addresses = {name: f"127.0.0.1:{one.getsockname()[1]}" for name, one in holders.items()}
    command = [
        require_program("jaeger-all-in-one"),
        *(f"--{name}.host-port={address}" for name, address in addresses.items()),
        *(f"--processor.{name}.server-host-port=127.0.0.1:0" for name in _UDP),
        "--collector.queue-size=10000",
    ]
    url, zipkin = (
        f"http://{addresses[name]}" for name in ("query.http-server", "collector.zipkin")
    )

    def has_all():
        text = urllib3.request("GET", f"{url}/api/traces?service=api&start=1&limit=9999").data
        return text.count(b'"operationName"') == 2 * len(TRACES)

    # It would send traces of its own to whatever has the agent's usual port.
    quiet = {"JAEGER_DISABLED": "true"}
    with (
        (tmp_path_factory.mktemp("jaeger") / "log").open("wb") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=quiet) as server,
    ):
        try:
            wait_for(lambda: urllib3.request("GET", f"{url}/api/services").status == 200)
            sockets = psutil.Process(server.pid).net_connections()
            assert {one.laddr.ip for one in sockets} == {"127.0.0.1"}
            spans = [span for one in TRACES for span in zipkin_spans(one)]
            assert urllib3.request("POST", f"{zipkin}/api/v2/spans", json=spans).status == 202
            wait_for(has_all)
            yield url
        finally:
            server.kill()


@pytest.mark.parametrize("v3", [None, Reply(b"not found", 404), Reply(b"<!doctype html>")], ids=str)
def test_a_real_jaeger_gives_every_trace_once_by_either_api(jaeger, tmp_path, v3):
    def answer(request):
        return v3 if v3 and "/v3/" in request.path else forwarded(request, jaeger)

    with answering(answer) as proxy:
        collection = cr.collect(tmp_path, jaeger=proxy.url, **MINUTE)
    assert_holds(collection, in_minute(TRACES))
    assert proxy.requests[-1].path == ("/api/traces" if v3 else "/api/v3/traces")


def test_a_real_jaeger_without_traces_in_the_period_says_so(jaeger, tmp_path):
    with pytest.raises(cr.InputError, match="Jaeger at .* no traces from 2020-01-01"):
        cr.collect(tmp_path, jaeger=jaeger, since="2020-01-01", until="2020-01-02")


def test_a_service_that_jaeger_does_not_know_is_named(jaeger, tmp_path):
    with pytest.raises(cr.InputError, match="no service named 'wbe'. Did you mean 'web'"):
        cr.collect(tmp_path, jaeger=jaeger, service="wbe", **MINUTE)


@pytest.mark.parametrize("cap", [10_000, 100])
def test_the_newest_api_gives_every_trace_once_whatever_its_storage_caps(tmp_path, cap):
    traces = [*random_traces(1100, 8), *EDGES]
    with answering(NewJaeger(traces, cap)) as server:
        assert_holds(cr.collect(tmp_path, jaeger=server.url, **MINUTE), in_minute(traces))


def test_a_service_and_a_namespace_choose_among_the_traces(tmp_path):
    wanted, of_admin, elsewhere = (random_traces(10, 50, seed) for seed in range(3))
    others = [one._replace(entry="admin") for one in of_admin]
    others += [one._replace(namespace="other") for one in elsewhere]
    with answering(NewJaeger(wanted + others)) as server:
        found = cr.collect(tmp_path, jaeger=server.url, service="web", namespace="shop", **MINUTE)
    assert_holds(found, wanted)


@pytest.mark.parametrize(
    ("path", "reply", "message"),
    [
        ("/api/v3", Reply(b'{"result":{}}\n{"error":{"message":"lost"}}\n'), "it says .*lost"),
        ("/api/v3", Reply({"result": {"resourceSpans": [1]}}), "not the JSON of Jaeger's API"),
        ("/api/v3", Reply(b"no such route", 404), "HTTP 404"),
        ("/api", Reply({"data": [], "errors": [{"msg": "lost"}]}), "is missing: .lost"),
        ("/api", Reply({"data": [{"traceID": "1"}]}), "not the JSON of Jaeger's API"),
    ],
)
def test_a_search_that_fails_is_not_taken_for_an_empty_one(tmp_path, path, reply, message):
    services = Reply({"services": ["web"], "data": ["web"]})
    replies = {f"{path}/services": services, f"{path}/traces": reply}
    with (
        answering(lambda request: replies.get(request.path, Reply(b"", 404))) as server,
        pytest.raises(cr.InputError, match=message),
    ):
        cr.collect(tmp_path, jaeger=server.url, **MINUTE)
