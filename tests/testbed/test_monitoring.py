"""Each application with a real Prometheus and a real Jaeger, keeping half of its traces."""

import json
import os
import shlex
import subprocess
import time
import tomllib
from datetime import UTC, datetime

import pandas as pd
import psutil
import pytest
import tomli_w
import urllib3

import cloudrudder as cr
from cloudrudder.control import Controller
from cloudrudder.control.settings import read_configuration
from tests.conftest import require_program
from tests.testbed.test_cleanup import COMMAND, descendants, living
from tests.testbed.test_gunicorn import require_shop
from tests.testbed.test_live import eventually

SETTINGS = {
    "emulated": {"rate": 40, "time_scale": 0.2, "weights": {"b1": 2, "b2": 1, "b3": 1}},
    "gunicorn": {"rate": 30, "workers": {"web": 6}},
}
SERVED = "http_server_request_duration_seconds"


def require_monitor():
    require_program("prometheus")
    require_program("jaeger-all-in-one")


def asked(bed, query, label="pod"):
    reply = urllib3.request("GET", f"{bed.prometheus}/api/v1/query", fields={"query": query})
    return {
        one["metric"].get(label): float(one["value"][1]) for one in reply.json()["data"]["result"]
    }


def wait_for_a_scrape(bed):
    now = time.time()
    eventually(lambda: asked(bed, "timestamp(up) and up == 1").get(None, 0) > now)


def processor_seconds(bed):
    wait_for_a_scrape(bed)
    return asked(bed, 'container_cpu_usage_seconds_total{container!=""}')


def pause(bed):
    bed.set_rate(0)
    eventually(lambda: not bed.measure(0.5).count)
    wait_for_a_scrape(bed)


@pytest.fixture(scope="module", params=SETTINGS)
def run(request, require_testbed, require):
    """A testbed that is idle after some load, and what was measured under that load."""
    require_testbed()
    require_monitor()
    if request.param == "gunicorn":
        require_shop(require_testbed, require)
    with cr.Testbed(
        app=request.param, monitor=True, sample_rate=0.5, **SETTINGS[request.param]
    ) as bed:
        time.sleep(1)
        since = datetime.now(UTC)
        measured = bed.measure(6)
        period = {"since": since, "until": datetime.now(UTC)}
        time.sleep(1)
        pause(bed)
        yield bed, measured, period


def test_each_replica_is_a_deployment_that_uses_what_the_kernel_counted(run):
    bed, measured, period = run
    metrics = cr.read_metrics(bed.prometheus, **period)
    kinds = {str(one): one.kind for one in metrics.workloads.values()}
    assert kinds == {f"testbed/{file.stem}": "Deployment" for file in bed.span_files}
    assert [node.cores for node in metrics.nodes.values()] == [len(os.sched_getaffinity(0))]
    pods = metrics.to_frame("pod")
    assert set(pods.node) == set(metrics.nodes)
    assert pods.memory.between(2e7, 2e9).all()
    # The windows of the metrics end up to a second from the measurement's.
    used = pods.groupby("pod").cpu.mean().to_dict()
    assert used == pytest.approx(measured.processor, rel=0.35, abs=0.01)
    entry = bed.span_files[0].stem
    assert pods[pods.pod == entry].rate.mean() == pytest.approx(measured.rate, rel=0.25)


def test_the_counter_is_that_of_the_replicas_own_processes(run):
    bed, *_ = run
    exported, counted = processor_seconds(bed), dict.fromkeys(bed.span_files, 0.0)
    for process in psutil.Process().children(recursive=True):
        command = " ".join(process.cmdline())
        for file in (file for file in counted if str(file) in command):
            counted[file] += sum(process.cpu_times()[:4])
    assert exported == pytest.approx({file.stem: s for file, s in counted.items()}, abs=0.15)
    totals = asked(bed, 'container_cpu_usage_seconds_total{container=""}')
    assert totals == pytest.approx(exported, abs=0.15)


def test_the_metrics_count_every_request_and_the_traces_do_not_say_that_they_are_a_half(run):
    bed, *_ = run
    total, entry = bed.measure(), bed.span_files[0].stem
    backends = {name: one.requests for name, one in total.backends.items()}
    assert asked(bed, f"sum by (pod) ({SERVED}_count)") == {entry: total.count} | backends
    calls = "sum by (server_address) ({}_duration_seconds_count)"
    assert asked(bed, calls.format("http_client_request"), "server_address") == {
        bed.backend: sum(backends.values())
    }
    queries = {"db": sum(backends.values())} if bed.app == "gunicorn" else {}
    assert asked(bed, calls.format("db_client_operation"), "server_address") == queries
    statuses = asked(bed, f'{SERVED}_count{{http_route="/"}}', "http_response_status_code")
    assert statuses["200"] == total.count - total.errors

    spans = cr.read_traces(bed.span_files).to_frame()
    roots = spans[spans.parent < 0]
    assert set(roots.service) == {entry}
    assert set(spans.sample_rate) == {1}
    assert 0.35 < len(roots) / total.count < 0.65
    assert set(spans[spans.service == bed.backend].trace) == set(roots.trace)
    mean = asked(bed, f"sum by (pod) ({SERVED}_sum)")[entry] / total.count
    assert mean == pytest.approx(roots.duration.mean(), rel=0.3)


def in_order(source):
    spans = cr.read_traces(source).to_frame()
    spans["parent"] = spans.parent.map(spans.operation.astype(str))
    spans = spans.astype(dict.fromkeys(spans.select_dtypes("category"), str))
    return spans.sort_values(["trace", "start"], ignore_index=True)


def test_collect_gets_from_jaeger_the_traces_of_the_span_files(run, tmp_path):
    bed, *_ = run
    written = in_order(bed.span_files)
    now = datetime.now(UTC)
    collection = cr.collect(tmp_path / "all", jaeger=bed.jaeger, since="5min", until=now)
    collected = in_order(collection.folder)
    pd.testing.assert_frame_equal(
        collected.drop(columns="start"), written.drop(columns="start"), atol=2e-6
    )
    assert (collected.start - written.start).abs().max() < pd.Timedelta("2us")

    fields = {"service": bed.backend, "limit": 10_000}
    download = tmp_path / "download.json"
    download.write_bytes(urllib3.request("GET", f"{bed.jaeger}/api/traces", fields=fields).data)
    assert set(in_order(download).replica) == {file.stem for file in bed.span_files}


def test_timeouts_reach_jaeger_and_a_restarted_replica_keeps_its_processor_time(
    require_testbed, require, tmp_path
):
    require_shop(require_testbed, require)
    require_monitor()

    def jaeger_has_a_timeout():
        now = datetime.now(UTC)
        cr.collect(tmp_path / "all", jaeger=bed.jaeger, since="1min", until=now, force=True)
        return "timeout" in set(cr.read_traces(tmp_path / "all").to_frame().status)

    weights = {"api-a": 0, "api-b": 0, "api-c": 1}
    with cr.Testbed(app="gunicorn", rate=40, weights=weights, monitor=True) as bed:
        before = processor_seconds(bed)["api-a"]
        bed.kill_backend("api-a")
        assert processor_seconds(bed)["api-a"] >= before
        bed.set_rate(0)
        bed.start_backend("api-a")
        assert processor_seconds(bed)["api-a"] > before + 0.1
        assert set(asked(bed, "resets(container_cpu_usage_seconds_total[1h])").values()) == {0}
        eventually(jaeger_has_a_timeout)


def test_the_command_listens_on_loopback_only_and_leaves_nothing_when_it_is_killed(
    require_testbed, tmp_path
):
    require_testbed()
    require_monitor()
    flags = ["--monitor", "--sample-rate", "0.5", "--duration", "1min", "--folder", tmp_path]
    with subprocess.Popen([*COMMAND, *flags], stdout=subprocess.PIPE, text=True) as command:
        try:
            hint = next(line for line in command.stdout if "cloudrudder collect" in line)
            started = descendants(command.pid, living())
            processes = [psutil.Process(pid) for pid in started]
            ends = [(one.name(), end) for one in processes for end in one.net_connections()]
            words = shlex.split(hint)
            jaeger, prometheus = (words[words.index(f) + 1] for f in ("--jaeger", "--prometheus"))
            assert urllib3.request("GET", f"{prometheus}/-/ready").status == 200
            assert urllib3.request("GET", f"{jaeger}/api/services").status == 200
        finally:
            command.kill()
    kinds = {(name[:6], end.type.name) for name, end in ends}
    assert kinds >= {("jaeger", "SOCK_DGRAM"), ("jaeger", "SOCK_STREAM"), ("promet", "SOCK_STREAM")}
    assert {end.laddr.ip for _, end in ends} == {"127.0.0.1"}
    eventually(lambda: not started & set(living()))
    assert (tmp_path / "monitor/data/wal").is_dir()


def test_without_monitor_traces_are_sampled_and_the_kernels_count_is_reported(
    require_testbed, tmp_path
):
    require_testbed()
    flags = ["--sample-rate", "0.2", "--rate", "60", "--duration", "2s", "--folder", tmp_path]
    result = json.loads(subprocess.check_output([*COMMAND, *flags, "--json"]))
    assert list(result["processor"]) == ["frontend", "b1", "b2", "b3"]
    assert 0 < result["processor"]["frontend"] < 1
    assert not {"prometheus", "jaeger"} & set(result)
    assert 0 < cr.inspect(cr.read_traces(result["span_files"])).traces < result["count"] / 2
    configuration, _ = read_configuration(result["control_file"])
    assert configuration.source.sample_rate == 0.2


def test_a_missing_program_is_named_with_its_package(require_testbed, monkeypatch, tmp_path):
    require_testbed()
    (tmp_path / "haproxy").symlink_to(require_program("haproxy"))
    monkeypatch.setenv("PATH", str(tmp_path))
    cure = "apt install prometheus.*conda-forge jaeger-all-in-one"
    with pytest.raises(cr.SetupError, match=cure), cr.Testbed(tmp_path / "run", monitor=True):
        pass
    assert not (tmp_path / "run").exists()


def test_the_controller_takes_the_rate_from_prometheus_and_holds_without_it(require_testbed):
    require_testbed()
    require_monitor()
    with cr.Testbed(monitor=True, sample_rate=0.3, rate=60, time_scale=0.2) as bed:
        tables = tomllib.loads(bed.control_file.read_text())
        del tables["source"]["sample_rate"]
        tables |= {"slo": "p95=20s", "window": "9s", "safety": {"min_requests": 30}}
        bed.control_file.write_text(tomli_w.dumps(tables))
        with Controller(bed.control_file, metrics=bed.prometheus) as controller:
            window = controller.step()
        assert window.measured.rate == pytest.approx(60, rel=0.25)
        assert window.measured.requests < 0.5 * 60 * window.measured.seconds
        assert window.decision.fitted, window.decision.reason

        bed.control_file.write_text(tomli_w.dumps(tables | {"window": "3s"}))
        with Controller(bed.control_file, apply=True, metrics=f"{bed.prometheus}/no") as controller:
            decision = controller.step().decision
        assert decision.action == "hold"
        assert "Prometheus" in decision.reason
