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
_BY_CONTAINER = ("cpu", "periods", "throttled", "memory", "quota", "quota period")
_RESOURCES = ("requests", "limits", "init requests", "init limits")


@dataclass(eq=False)
class Container:
    """Its series by fact. A resource's are under names such as `cpu limits`."""

    facts: defaultdict[str, list[Series]] = field(default_factory=lambda: defaultdict(list))

    @property
    def limit(self) -> float:
        """In cores. Without a limit there is no series, and this is infinite."""
        stated, facts = latest(self.facts["cpu limits"]), self.facts
        quota = latest(facts["quota"]) / (latest(facts["quota period"]) or math.nan)
        return next((one for one in (stated, quota) if one > 0), math.inf)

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
    deployments, workloads = (
        _owners(timeline["replicaset owner"], "replicaset"),
        dict[Key, Workload](),
    )
    for (namespace, name), pod in sorted(pods.items()):
        by_name = _OWNED.fullmatch(name)
        kind, pod.generation = owners.get(
            (namespace, name), ("", by_name["owner"] if by_name else name)
        )
        if kind == "ReplicaSet":
            unhashed = "Deployment", re.sub(r"-[a-z0-9]{5,10}$", "", pod.generation)
            kind, owner = deployments.get((namespace, pod.generation), unhashed)
        else:
            owner = by_name["name"] if by_name and not kind else pod.generation
        workloads.setdefault((namespace, owner), Workload(namespace, owner, kind)).pods.append(pod)
    for workload in workloads.values():
        _choose_main_container(workload.pods)
    _add_settings(timeline, workloads)
    return workloads


def _find_pods(timeline: Timeline) -> dict[Key, Pod]:
    """Those whose processor use is known."""
    pods = {key: Pod(*key) for key in map(_pod_of, timeline["cpu"])}
    for fact in (*_BY_CONTAINER, *_RESOURCES):
        for one in timeline[fact]:
            if pod := pods.get(_pod_of(one)):
                container = pod.containers.setdefault(
                    one.label("container", "container_name"), Container()
                )
                name = f"{one.label('resource')} {fact.removeprefix('init ')}"
                container.facts[name.strip()].append(one)
    created, ready = (
        {_pod_of(one): one.last for one in timeline[f]} for f in ("created", "ready time")
    )
    for key, pod in pods.items():
        pod.startup = ready.get(key, math.nan) - created.get(key, math.nan)
        _drop_total(pod)
    for one in sorted(timeline["pod"], key=lambda one: one.first + len(one.values)):
        if pod := pods.get(_pod_of(one)):
            pod.node, pod.address = (
                one.label("node") or pod.node,
                one.label("pod_ip") or pod.address,
            )
    return pods


def _drop_total(pod: Pod) -> None:
    """The series without a container's name is the whole pod's, and `POD` is its network."""
    pod.containers.pop("POD", None)
    total = pod.containers.pop("", None)
    if total and not any(one.facts["cpu"] for one in pod.containers.values()):
        # Some runtimes report nothing else. A single container's limit is then the pod's too.
        for fact, series in (
            next(iter(pod.containers.values())).facts.items() if len(pod.containers) == 1 else ()
        ):
            total.facts[fact] = series
        pod.containers = {"": total}


def _owners(
    series: Iterable[Series], owned: str, prefix: str = "owner"
) -> dict[Key, tuple[str, str]]:
    """The kind and the name of each one's."""
    return {
        (one.label("namespace"), one.label(owned)): (kind, one.label(f"{prefix}_name"))
        for one in series
        if (kind := one.label(f"{prefix}_kind")) not in ("", "<none>")
    }


def _choose_main_container(pods: list[Pod]) -> None:
    """The busiest that is no known sidecar. A mesh's proxy often uses more than the application."""
    busyness = defaultdict[str, float](float)
    for name, container in (pair for pod in pods for pair in pod.containers.items()):
        if container.facts["cpu"]:
            busyness[name] += container.busyness
    ranked = sorted(busyness, key=lambda name: (bool(_SIDECARS.fullmatch(name)), -busyness[name]))
    has_application = bool(ranked) and not _SIDECARS.fullmatch(ranked[0])
    for pod in pods:
        own = (
            n
            for n in ranked
            if n in pod.containers and not (has_application and _SIDECARS.fullmatch(n))
        )
        pod.main = pod.containers.get(next(own, "POD"), pod.main)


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
