"""Pods and workloads from a real Prometheus. Each case has a namespace of its own."""

import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.metrics.metrics import summaries
from tests.metrics.exporters import CPU, END, HOUR, TIMES, counter, cpu, gauge, istio, resources

SET = "web-7d9c5b6f4d"
A, B = f"{SET}-x2x4z", f"{SET}-q8r7t"
BEFORE, AFTER = TIMES[TIMES < END - 1800], TIMES[TIMES > END - 1800]
MEMORY, HPA = "container_memory_working_set_bytes", "kube_horizontalpodautoscaler"


def owned(namespace, pod, kind, name):
    return gauge(
        "kube_pod_owner", 1, namespace=namespace, pod=pod, owner_kind=kind, owner_name=name
    )


def full_pod(name, size, node):
    pod = {"namespace": "full", "pod": name}
    app = pod | {"container": "app"}
    return [
        cpu("full", name, 0.25 * size),
        cpu("full", name, 0.5 * size, "istio-proxy"),
        cpu("full", name, 0.01, "POD"),
        cpu("full", name, 0.75 * size + 0.01, ""),
        counter("container_cpu_cfs_periods_total", 5 * size, **app),
        counter("container_cpu_cfs_throttled_periods_total", size**2 / 2, **app),
        gauge(MEMORY, 2**20 * size, **app),
        gauge(MEMORY, 2**25, **pod),
        *resources("full", name, "app", "requests", cpu=0.1, memory=2**28),
        *resources("full", name, "app", "limits", cpu=2, memory=2**29),
        *resources("full", name, "istio-proxy", "limits", cpu=7),
        owned("full", name, "ReplicaSet", SET),
        gauge("kube_pod_info", 1, node=node, pod_ip=f"10.0.0.{size}", **pod),
        gauge("kube_pod_created", END - 99_999, **pod),
        gauge("kube_pod_status_ready_time", END - 99_999 + 11 * size, **pod),
        *istio("full", "storefront", 9 * size, 10 * size, pod=name),
        *istio("full", "storefront", size, 10 * size, pod=name, response_code="503"),
    ]


def cluster():
    hpa = {"namespace": "full", "horizontalpodautoscaler": "scaler"}
    target = f"{HPA}_spec_target_metric"
    owner = {"owner_kind": "Deployment", "owner_name": "storefront"}
    yield from (*full_pod(A, 1, "n1"), *full_pod(B, 2, "n2"))
    yield gauge("kube_replicaset_owner", 1, namespace="full", replicaset=SET, **owner)
    ready = "kube_deployment_status_replicas_ready"
    yield gauge(
        ready, np.where(TIMES < END - 1800, 1, 2), namespace="full", deployment="storefront"
    )
    yield gauge(f"{HPA}_info", 1, scaletargetref_name="storefront", **hpa)
    yield gauge(f"{HPA}_spec_min_replicas", 2, **hpa)
    yield gauge(f"{HPA}_spec_max_replicas", 9, **hpa)
    yield gauge(target, 70, metric_name="cpu", metric_target_type="utilization", **hpa)
    yield gauge(target, 85, metric_name="memory", metric_target_type="utilization", **hpa)
    yield gauge("kube_node_status_allocatable", 7.9, node="n1", resource="cpu")
    yield gauge("kube_node_status_allocatable", 2**34, node="n1", resource="memory")
    yield gauge("machine_cpu_cores", 8, node="n1")
    yield gauge("machine_cpu_cores", 4, instance="n2")
    yield counter(CPU, 3, id="/", node="n1")

    for job in ("kubelet", "cadvisor"):
        yield cpu("twice", A, 0.5, job=job)
        yield gauge(MEMORY, 2**20, namespace="twice", pod=A, container="app", job=job)
        yield from istio("twice", "web", 10, pod=A, job=job)
    yield from (cpu("cores", A, 0.25, cpu=core) for core in ("cpu00", "cpu01"))
    for name, cores in (("app", 0.5), ("POD", 0.01), ("", 0.51)):
        yield counter(CPU, cores, namespace="old", pod_name=A, container_name=name)

    yield cpu("quota", A, 0.5)
    yield cpu("unlimited", A, 0.5)
    for name, value in (("quota", 150_000), ("period", 100_000)):
        yield gauge(f"container_spec_cpu_{name}", value, namespace="quota", pod=A, container="app")
    yield cpu("total", A, 0.5, "")
    yield from resources("total", A, "app", "limits", cpu=3)
    yield from (cpu("native", A, 0.5), cpu("native", A, 0.125, "shipper"))
    yield from resources("native", A, "shipper", "limits", "init_", cpu=0.2)
    yield from resources("native", A, "migrate", "limits", "init_", cpu=4)

    for pod in (A, "web-5f6d7c8b9-zz2zz", "db-0", "db-1", "agent-x2x4z", "solo"):
        yield cpu("names", pod, 0.5)
    for pod, kind, name in (
        ("redis-7-0", "StatefulSet", "redis-7"),
        ("etcd-n1", "Node", "n1"),
        ("bare", "<none>", "<none>"),
        (A, "ReplicaSet", SET),
    ):
        yield from (cpu("owners", pod, 0.5), owned("owners", pod, kind, name))
    yield gauge(
        "kube_statefulset_status_replicas_ready", 3, namespace="owners", statefulset="redis-7"
    )

    yield cpu("resized", "db-0", 0.5)
    for uid, limit, times in (("1", 4, BEFORE), ("2", 0.3, AFTER)):
        labels = {"namespace": "resized", "pod": "db-0", "container": "app", "resource": "cpu"}
        yield gauge("kube_pod_container_resource_limits", limit, times, uid=uid, **labels)
    yield gauge("kube_pod_created", END - 500_000, namespace="resized", pod="db-0")
    yield gauge("kube_pod_status_ready_time", END - 20_000, namespace="resized", pod="db-0")
    yield cpu("deploy", A, 0.5, times=BEFORE)
    yield cpu("deploy", "web-5f6d7c8b9-zz2zz", 0.75, times=AFTER)


@pytest.fixture(scope="module")
def url(prometheus_with):
    return prometheus_with(cluster())


@pytest.fixture(scope="module")
def read(url):
    return lambda namespace: cr.read_metrics(url, namespace=namespace, **HOUR)


def assert_steady(frame, **expected):
    assert len(frame) == 120
    for column, value in expected.items():
        assert frame[column].to_numpy() == pytest.approx(value, rel=1e-5, nan_ok=True), column


def test_a_workload_has_every_fact_of_its_pods(read):
    frame = read("full").to_frame()
    assert set(frame["workload"]) == {"storefront"}
    assert str(frame["time"][0]) == "2026-01-01 11:00:00+00:00"
    assert_steady(frame, seconds=30, cpu=0.75, sidecar_cpu=1.5, throttled=2.5 / 15, startup=16.5)
    assert_steady(frame, cpu_request=0.2, cpu_limit=4, hpa_min=2, hpa_max=9, hpa_target=0.7)
    assert_steady(frame, memory=3 * 2**20, memory_request=2**29, memory_limit=2**30)
    assert_steady(frame, rate=30, failed=0.1, latency=(10 * 0.01 + 20 * 0.02) / 30)
    assert frame["replicas"].tolist() == [1] * 60 + [2] * 60


def test_a_pod_has_its_own_facts(read):
    frame = read("full").to_frame("pod")
    second = frame[frame["pod"] == B]
    assert set(second["node"]) == {"n2"}
    assert_steady(second, cpu=0.5, sidecar_cpu=1, throttled=0.2, memory=2**21, startup=22)
    assert_steady(second, cpu_request=0.1, cpu_limit=2, rate=20, failed=0.1, latency=0.02)


def test_nodes_have_their_allocatable_cores_or_else_the_machines(read):
    metrics = read("full")
    assert {name: node.cores for name, node in metrics.nodes.items()} == {"n1": 7.9, "n2": 4}
    assert metrics.timeline.total(metrics.nodes["n1"].cpu) == pytest.approx(3)


def test_the_summary_shows_each_workload(read):
    metrics = read("full")
    assert summaries(metrics)["full/storefront"].rate == pytest.approx(30)
    assert "full/storefront" in metrics._repr_html_()
    with pytest.raises(cr.InputError, match="Did you mean 'pod'"):
        metrics.to_frame("pods")


@pytest.mark.parametrize(
    ("namespace", "expected"),
    [
        ("twice", {"memory": 2**20, "rate": 10}),
        ("cores", {}),
        ("old", {"sidecar_cpu": np.nan}),
        ("quota", {"cpu_limit": 1.5}),
        ("unlimited", {"cpu_limit": np.inf, "cpu_request": np.nan, "rate": np.nan}),
        ("total", {"cpu_limit": 3}),
        ("native", {"sidecar_cpu": 0.125, "cpu_limit": np.inf}),
    ],
)
def test_a_container_counts_once_however_it_is_exported(read, namespace, expected):
    assert_steady(read(namespace).to_frame(), cpu=0.5, replicas=1, **expected)


def test_a_native_sidecar_has_its_limit_and_a_finished_init_container_is_none(read):
    (pod,) = read("native").workloads["native", "web"].pods
    assert {name: one.limit for name, one in pod.sidecars.items()} == {"shipper": 0.2}


def test_without_kube_state_metrics_the_names_of_pods_tell_their_workloads(read):
    found = {one.name: len(one.pods) for one in read("names").workloads.values()}
    assert found == {"web": 2, "db": 2, "agent": 1, "solo": 1}


def test_owners_name_the_workloads(read):
    metrics = read("owners")
    found = {one.name: one.kind for one in metrics.workloads.values()}
    assert found == {"redis-7": "StatefulSet", "web": "Deployment", "etcd-n1": "", "bare": ""}
    assert_steady(metrics.to_frame().query("workload == 'redis-7'"), replicas=3)


def test_a_limit_that_is_lowered_under_the_same_name_shows_from_then_on(read, url, tmp_path):
    def limit(metrics):
        return metrics.workloads["resized", "db"].pods[0].main.limit

    limits = (metrics := read("resized")).to_frame()["cpu_limit"]
    assert (set(limits[:60]), set(limits[61:]), limit(metrics)) == ({4}, {0.3}, 0.3)
    cr.collect(tmp_path, prometheus=url, namespace="resized", **HOUR)
    assert limit(cr.read_metrics(tmp_path, until="2026-01-01T11:20:00Z")) == 4


def test_a_pod_that_recovered_days_later_has_no_startup_time(read):
    assert_steady(read("resized").to_frame(), startup=np.nan)


def test_a_deploy_replaces_the_pods_of_one_workload(read):
    metrics = read("deploy")
    (workload,) = metrics.workloads.values()
    assert {pod.generation for pod in workload.pods} == {SET, "web-5f6d7c8b9"}
    used = metrics.to_frame()["cpu"].to_numpy()
    assert (used[:59], used[61:]) == (pytest.approx(0.5), pytest.approx(0.75))
    assert metrics.to_frame("pod").groupby("pod").size().tolist() == [60, 60]
