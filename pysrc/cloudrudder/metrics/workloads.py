"""Pods with their containers, and the workloads that own them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cloudrudder.metrics.series import Series, Timeline, latest

Key = tuple[str, str]
"""A namespace and a name."""
_SIDECARS = re.compile(
    r"istio-proxy|linkerd-proxy|envoy(-sidecar)?|consul-dataplane|kuma-sidecar|daprd|otc-container"
    r"|cloud-?sql-proxy|jaeger-agent|vault-agent|fluent-?bit|filebeat"
)
_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"
"""Kubernetes makes up names from these."""
_OWNED = re.compile(rf"(?P<owner>(?P<name>.+?)(-{_RANDOM}{{6,10}})?)-({_RANDOM}{{5}}|\d+)")
_LONGEST_STARTUP = 1800
"""Seconds. A pod's ready time is set anew whenever it recovers, which may be days later."""
_NO_OWNER = ("", "<none>", "Node")
_BY_CONTAINER = ("cpu", "periods", "throttled", "memory", "quota", "quota period")
_RESOURCES = ("requests", "limits", "init requests", "init limits")


@dataclass(eq=False)
class Container:
    """Its series by fact. A resource's are under names such as `cpu limits`."""

    facts: defaultdict[str, list[Series]] = field(default_factory=lambda: defaultdict(list))

    @property
    def limit(self) -> float:
        """In cores. Without a limit there is no series, and this is infinite."""
        stated = latest(self.facts["cpu limits"])
        quota = latest(self.facts["quota"]) / self.quota_period
        return next((one for one in (stated, quota) if one > 0), math.inf)

    @property
    def quota_period(self) -> float:
        return latest(self.facts["quota period"]) or math.nan

    @property
    def request(self) -> float:
        return latest(self.facts["cpu requests"])

    @property
    def busyness(self) -> float:
        return sum(float(np.nansum(one.values)) for one in self.facts["cpu"])


@dataclass(eq=False)
class Pod:
    namespace: str
    name: str
    containers: dict[str, Container] = field(default_factory=dict)
    main: Container = field(default_factory=Container)
    """The one that serves. The others are sidecars."""
    generation: str = ""
    """Its ReplicaSet, which a deploy replaces."""
    node: str = ""
    address: str = ""
    startup: float = math.nan
    """Seconds from its creation until it was ready."""

    @property
    def sidecars(self) -> dict[str, Container]:
        """Those that run."""
        own = self.containers.items()
        return {name: one for name, one in own if one is not self.main and one.facts["cpu"]}


@dataclass(eq=False)
class Workload:
    namespace: str
    name: str
    kind: str
    """Such as `Deployment`. Empty where only its pods' names tell of it."""
    pods: list[Pod] = field(default_factory=list)
    facts: defaultdict[str, list[Series]] = field(default_factory=lambda: defaultdict(list))
    """`replicas`, and its autoscaler's `hpa min`, `hpa max` and `hpa target`, in percent."""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Node(NamedTuple):
    cores: float
    cpu: list[Series]
    """Of all that runs on it."""


def _pod_of(series: Series) -> Key:
    return series.label("namespace"), series.label("pod", "pod_name")


def find_workloads(timeline: Timeline) -> dict[Key, Workload]:
    pods = _find_pods(timeline)
    owners = _owners(timeline["pod"], "pod", "created_by") | _owners(timeline["pod owner"], "pod")
    deployments = _owners(timeline["replicaset owner"], "replicaset")
    workloads: dict[Key, Workload] = {}
    for key, pod in sorted(pods.items()):
        if key in owners:
            kind, name = owners[key]
            pod.generation = name
        else:
            kind, (name, pod.generation) = "", _names_in(pod.name)
        if kind == "ReplicaSet":
            unhashed = re.sub(r"-[a-z0-9]{5,10}$", "", name)
            kind, name = deployments.get((pod.namespace, name), ("Deployment", unhashed))
        workload = workloads.setdefault((pod.namespace, name), Workload(pod.namespace, name, kind))
        workload.pods.append(pod)
    for workload in workloads.values():
        _choose_main_container(workload.pods)
    _add_settings(timeline, workloads)
    return workloads


def _names_in(pod: str) -> tuple[str, str]:
    """Those of its workload and of its direct owner, as far as its own tells them."""
    match = _OWNED.fullmatch(pod)
    return (match["name"], match["owner"]) if match else (pod, pod)


def _find_pods(timeline: Timeline) -> dict[Key, Pod]:
    """Those whose processor use is known."""
    pods = {key: Pod(*key) for key in map(_pod_of, timeline["cpu"])}
    for fact in (*_BY_CONTAINER, *_RESOURCES):
        for one in timeline[fact]:
            if pod := pods.get(_pod_of(one)):
                name = one.label("container", "container_name")
                own_fact = f"{one.label('resource')} {fact.removeprefix('init ')}".strip()
                pod.containers.setdefault(name, Container()).facts[own_fact].append(one)
    created = {_pod_of(one): one.last for one in timeline["created"]}
    ready = {_pod_of(one): one.last for one in timeline["ready time"]}
    for key, pod in pods.items():
        startup = ready.get(key, math.nan) - created.get(key, math.nan)
        pod.startup = startup if 0 <= startup <= _LONGEST_STARTUP else math.nan
        _drop_total(pod)
    for one in sorted(timeline["pod"], key=lambda one: one.end):
        if pod := pods.get(_pod_of(one)):
            pod.node = one.label("node") or pod.node
            pod.address = one.label("pod_ip") or pod.address
    return pods


def _drop_total(pod: Pod) -> None:
    """The series without a container's name is the whole pod's, and `POD` is its network."""
    pod.containers.pop("POD", None)
    total = pod.containers.pop("", None)
    if total and not any(one.facts["cpu"] for one in pod.containers.values()):
        # Some runtimes report nothing else. A single container's limit is then the pod's too.
        if len(pod.containers) == 1:
            (only,) = pod.containers.values()
            total.facts.update({fact: own for fact, own in only.facts.items() if own})
        pod.containers = {"": total}


def _owners(
    series: Iterable[Series], owned: str, prefix: str = "owner"
) -> dict[Key, tuple[str, str]]:
    """The kind and the name of each one's."""
    return {
        (one.label("namespace"), one.label(owned)): (kind, one.label(f"{prefix}_name"))
        for one in series
        if (kind := one.label(f"{prefix}_kind")) not in _NO_OWNER
    }


def _choose_main_container(pods: list[Pod]) -> None:
    """The busiest that is no known sidecar. A mesh's proxy often uses more than the application."""
    busyness = defaultdict[str, float](float)
    for name, container in (pair for pod in pods for pair in pod.containers.items()):
        if container.facts["cpu"]:
            busyness[name] += container.busyness
    ranked = sorted(busyness, key=lambda name: -busyness[name])
    candidates = [name for name in ranked if not _SIDECARS.fullmatch(name)] or ranked
    for pod in pods:
        own = (pod.containers[name] for name in candidates if name in pod.containers)
        pod.main = next(own, pod.main)


def _add_settings(timeline: Timeline, workloads: dict[Key, Workload]) -> None:
    def key(series: Series, name: str) -> Key:
        return series.label("namespace"), series.label(name)

    for kind in ("deployment", "statefulset"):
        for one in timeline[f"{kind} replicas"]:
            if workload := workloads.get(key(one, kind)):
                workload.facts["replicas"].append(one)
    targets = {
        key(one, "horizontalpodautoscaler"): key(one, "scaletargetref_name")
        for one in timeline["hpa"]
    }
    for fact in ("hpa min", "hpa max", "hpa target"):
        for one in timeline[fact]:
            own = key(one, "horizontalpodautoscaler")
            metric = one.label("metric_name"), one.label("metric_target_type")
            workload = workloads.get(targets.get(own, own))
            if workload and (fact != "hpa target" or metric == ("cpu", "utilization")):
                workload.facts[fact].append(one)


def find_nodes(timeline: Timeline) -> dict[str, Node]:
    sizes = [*timeline["machine cores"], *timeline["node cores"]]
    nodes = {one.label("node", "instance"): Node(one.last, []) for one in sizes}
    for one in timeline["node cpu"]:
        if node := nodes.get(one.label("node", "instance")):
            node.cpu.append(one)
    return nodes
