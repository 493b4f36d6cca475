"""`collect` from a real Prometheus with 14 days of 100 workloads, against the server's own time.

Each workload has two pods with Istio's sidecar, and is deployed anew every four days. Scrapes are
150 s apart, the most at which `collect` still asks for its usual windows of five minutes. So its
own work is as for any server, while this server has fewer samples to read than most.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.reference.prometheus import Samples, backfill, serving
from benchmarks.timing import Row
from cloudrudder.runtime.cache import cache_folder

_DAY, _DAYS, _END = 86_400, 14, 1_767_225_600
_WORKLOADS, _IN_A_NAMESPACE, _DAYS_OF_A_POD, _SCRAPE = 100, 10, 4, 150
_BOUNDS = (
    0.5,
    1,
    5,
    10,
    25,
    50,
    100,
    250,
    500,
    1e3,
    2500,
    5e3,
    1e4,
    3e4,
    6e4,
    3e5,
    6e5,
    18e5,
    36e5,
)
_DURATION = "istio_request_duration_milliseconds"
_NO_COMPACTION = ("--storage.tsdb.min-block-duration=2h", "--storage.tsdb.max-block-duration=2h")
_TIMED = """
import resource, sys, time
from cloudrudder import collect, read_metrics

began, used = time.perf_counter(), time.process_time()
{}
unit = 1 if sys.platform == "darwin" else 1024
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
print(time.perf_counter() - began, time.process_time() - used, peak)
"""


def _served(times: np.ndarray, rate: float, rng: np.random.Generator) -> np.ndarray:
    """The count so far of a load that follows the day, with noise."""
    moved = times - (_END - _DAYS * _DAY) + _SCRAPE * rng.uniform(0, 0.2, len(times))
    turn = 2 * np.pi / _DAY
    return rate * (moved + 0.5 * np.sin(turn * moved) / turn)


def _containers(pod: dict[str, str], times: np.ndarray, served: np.ndarray) -> Iterator[Samples]:
    for name, work in (("app", 0.011), ("istio-proxy", 0.002), ("", 0.013)):
        labels, memory = pod | {"container": name}, 4096 * (50_000 + served.astype(int) % 5000)
        yield Samples("container_cpu_usage_seconds_total", labels, times, (work * served).round(3))
        yield Samples("container_memory_working_set_bytes", labels, times, memory)
    app = pod | {"container": "app"}
    yield Samples("container_cpu_cfs_periods_total", app, times, served // 7)
    yield Samples("container_cpu_cfs_throttled_periods_total", app, times, served // 500)


def _state(pod: dict[str, str], replicaset: str, times: np.ndarray) -> Iterator[Samples]:
    """What is asked for once a day is sampled only each hour, to fill the server sooner."""
    hourly, one = times[:: 3600 // _SCRAPE], np.array(1)
    for kind in ("requests", "limits"):
        for container in ("app", "istio-proxy"):
            for resource, amount in (("cpu", 2), ("memory", 2**29)):
                labels = pod | {"container": container, "resource": resource}
                yield Samples(f"kube_pod_container_resource_{kind}", labels, times, amount * one)
    owner = {"owner_kind": "ReplicaSet", "owner_name": replicaset}
    yield Samples("kube_pod_owner", pod | owner, hourly, one)
    yield Samples("kube_pod_info", pod | {"node": "node-1"}, hourly, one)
    yield Samples("kube_pod_created", pod, hourly, _END * one)
    yield Samples("kube_pod_status_ready_time", pod, hourly, _END + 20 * one)


def _requests(
    pod: dict[str, str], number: int, times: np.ndarray, served: np.ndarray
) -> Iterator[Samples]:
    def edge(reporter: str, caller: int) -> dict[str, str]:
        return {
            "pod": pod["pod"],
            "reporter": reporter,
            "source_workload": f"app{caller}",
            "source_workload_namespace": pod["namespace"],
            "destination_workload": f"app{caller + 1}",
            "destination_workload_namespace": pod["namespace"],
        }

    incoming, outgoing = edge("destination", number - 1), edge("source", number)
    for labels in (incoming, outgoing):
        yield Samples("istio_requests_total", labels, times, served // 1)
        yield Samples(f"{_DURATION}_sum", labels, times, (30 * served).round(2))
    yield Samples("istio_requests_total", incoming | {"response_code": "503"}, times, served // 900)
    for bound in (*_BOUNDS, np.inf):
        labels = incoming | {"le": f"{bound:.10g}".replace("inf", "+Inf")}
        yield Samples(f"{_DURATION}_bucket", labels, times, served * -np.expm1(-bound / 30) // 1)


def _workload(number: int, day: int) -> Iterator[Samples]:
    rng, one = np.random.default_rng([number, day]), np.array(1)
    times = _END - (_DAYS - day) * _DAY + np.arange(0.0, _DAY, _SCRAPE)
    name, namespace = f"app{number}", {"namespace": f"team{number // _IN_A_NAMESPACE}"}
    replicaset = f"{name}-{(day + number) // _DAYS_OF_A_POD:010}"
    for suffix in ("bcdfg", "hjklm"):
        pod, served = namespace | {"pod": f"{replicaset}-{suffix}"}, _served(times, 5 + number, rng)
        yield from _containers(pod, times, served)
        yield from _state(pod, replicaset, times)
        yield from _requests(pod, number, times, served)
    owner = {"replicaset": replicaset, "owner_kind": "Deployment", "owner_name": name}
    yield Samples("kube_replicaset_owner", namespace | owner, times, one)
    deployment = namespace | {"deployment": name}
    yield Samples("kube_deployment_status_replicas_ready", deployment, times, 2 * one)
    autoscaler = namespace | {"horizontalpodautoscaler": name}
    yield Samples("kube_horizontalpodautoscaler_spec_min_replicas", autoscaler, times, 2 * one)
    yield Samples("kube_horizontalpodautoscaler_spec_max_replicas", autoscaler, times, 9 * one)


def _filled() -> Path:
    folder = cache_folder() / "collect"
    if not (mark := folder / "filled").exists():
        shutil.rmtree(folder, ignore_errors=True)
        for day in range(_DAYS):
            print(f"Filling Prometheus, once: day {day + 1} of {_DAYS}", file=sys.stderr)
            backfill((one for i in range(_WORKLOADS) for one in _workload(i, day)), folder)
        mark.touch()
    return folder


def _server_seconds(url: str) -> np.ndarray:
    """Those in which it answered its API, and those of its processor."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}/metrics") as reply:
        text = reply.read().decode()
    names = (
        r'prometheus_http_request_duration_seconds_sum\{handler="/api/[^}]*\}',
        "process_cpu_seconds_total",
    )
    return np.array([sum(map(float, re.findall(rf"(?m)^{name} (\S+)", text))) for name in names])


def _timed(statement: str) -> list[float]:
    """Seconds, processor seconds and the peak memory, in a process of its own."""
    command = [sys.executable, "-c", _TIMED.format(statement)]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return list(map(float, printed.split()))


def _measured(url: str, name: str, **options: object) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        before = _server_seconds(url)
        seconds, used, peak = _timed(
            f"collect({folder!r}, prometheus={url!r}, until='{_END}', **{options!r})"
        )
        answering, working = map(float, _server_seconds(url) - before)
        size = sum(path.stat().st_size for path in Path(folder).rglob("*.zip")) / 1e6
        reading, _, reading_peak = _timed(f"read_metrics({folder!r}).reports")
    return [
        Row(f"collect {name}, vs the server's time for the queries", seconds, answering),
        Row(f"processor time for {name}, vs the server's", used, working),
        Row(f"peak memory for {name}, no peer", peak, unit="MB"),
        Row(f"the folder of {name}, no peer", size, unit="MB"),
        Row(f"read_metrics of {name}, no peer", reading),
        Row(f"peak memory of read_metrics of {name}, no peer", reading_peak, unit="MB"),
    ]


def run() -> list[Row]:
    with serving(_filled(), *_NO_COMPACTION) as url:
        return [
            *_measured(url, "14 days of 100 workloads", history="14d"),
            *_measured(url, "14 days of 10 workloads", history="14d", namespace="team0"),
            *_measured(url, "1.4 days of 100 workloads", history="1.4d"),
        ]
