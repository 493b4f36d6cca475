"""What Prometheus scrapes: the replicas' request metrics, and a cluster's view of them as pods."""

import os
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from .lifetime import Settings, obey, run
from .usage import UsageCounter

_NODE = "testbed"
_FAMILIES = {
    "container_cpu_usage_seconds_total": "Processor time, as the kernel counted it.",
    "container_memory_working_set_bytes": "Resident memory.",
    "kube_pod_info": "A replica.",
    "kube_pod_owner": "Its ReplicaSet.",
    "kube_replicaset_owner": "Its Deployment.",
    "kube_node_status_allocatable": "The cores that the testbed may use.",
}


class Cluster(Collector):
    """cAdvisor and kube-state-metrics, for one node with a Deployment of one pod per replica."""

    def __init__(self, namespace: str, services: Mapping[str, str]) -> None:
        self._namespace, self._services = namespace, services
        self._usage, self._is_scraped = UsageCounter(), False

    def watch(self, pids: Mapping[str, int]) -> None:
        self._usage.watch(pids)

    def is_scraped(self) -> bool:
        """Whether Prometheus has been given any replica."""
        return self._is_scraped

    def collect(self) -> Iterator[Metric]:
        families = {
            name: Metric(
                name.removesuffix("_total"), text, "counter" if name.endswith("_total") else "gauge"
            )
            for name, text in _FAMILIES.items()
        }
        for name, labels, value in self._samples():
            families[name].add_sample(name, labels, value)
        yield from families.values()

    def _samples(self) -> Iterator[tuple[str, dict[str, str], float]]:
        namespace, node = {"namespace": self._namespace}, {"node": _NODE}
        yield "kube_node_status_allocatable", node | {"resource": "cpu", "unit": "core"}, _cores()
        for name, usage in self._usage.read().items():
            pod, replica_set = namespace | {"pod": name}, f"{name}-1"
            # cAdvisor gives the pod's total too, as a container with no name.
            for container in (self._services[name], ""):
                labels = pod | {"container": container}
                yield "container_cpu_usage_seconds_total", labels, usage.seconds
                yield "container_memory_working_set_bytes", labels, usage.memory
            yield "kube_pod_info", pod | node, 1
            yield "kube_pod_owner", pod | _owner("ReplicaSet", replica_set), 1
            owned = namespace | {"replicaset": replica_set}
            yield "kube_replicaset_owner", owned | _owner("Deployment", name), 1
            self._is_scraped = True


def _owner(kind: str, name: str) -> dict[str, str]:
    return {"owner_kind": kind, "owner_name": name, "owner_is_controller": "true"}


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


async def main(settings: Settings) -> None:
    registry, cluster = CollectorRegistry(), Cluster(settings["namespace"], settings["services"])
    registry.register(cluster)
    MultiProcessCollector(registry, settings["folder"])  # type: ignore[no-untyped-call]
    start_http_server(settings["port"], "127.0.0.1", registry)
    await obey(watch=cluster.watch, is_scraped=cluster.is_scraped)


if __name__ == "__main__":
    run(main)
