"""From a plan to a proxy's configuration, with the limits checked again on what is written."""

import math
import os
from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import LimitError, listing, option
from cloudrudder.model.application.what_if import proportions
from cloudrudder.planning.export.file import ExportFile, seal
from cloudrudder.planning.export.services import (
    Host,
    Hosts,
    check_namespace,
    parse_hosts,
    placed,
    recorded_services,
)
from cloudrudder.planning.export.whole_weights import Rounded, Rounder
from cloudrudder.planning.search.limits import LimitCheck, format_figure
from cloudrudder.planning.search.problem import Problem
from cloudrudder.proxies.config_file import ConfigFile
from cloudrudder.proxies.drafts import Draft, comment
from cloudrudder.proxies.services import Service, Target, agreed
from cloudrudder.proxies.table import find_proxy
from cloudrudder.text import as_bytes

_WORTH_A_WARNING = 0.015


class Export(str):
    """Configuration. It is text, which also says what was written and how that was checked."""

    proxy: str
    weights: dict[str, dict[str, int]]
    """As written: by service, then by pool or replica."""
    replica_counts: dict[str, int]
    """As written, by Deployment or StatefulSet."""
    commands: tuple[str, ...]
    """For a shell. They set these weights or counts in a cluster, and change nothing else."""
    balancers: dict[str, str]
    """By service: the algorithm that the limits were checked under."""
    limits: tuple[LimitCheck, ...]
    """`recommended` is the figure with this configuration."""
    summary: str
    warnings: tuple[str, ...]
    _encoding: str

    def __bytes__(self) -> bytes:
        """As a file, in the encoding of the one that was edited."""
        return as_bytes(self, self._encoding)


@dataclass(frozen=True)
class ExportOptions:
    """Checked, so that a slip shows before a long fit."""

    proxy: str
    hosts: dict[str, Host]
    namespace: str | None
    config: ConfigFile | None
    output: str | os.PathLike[str] | None
    force: bool = False

    @classmethod
    def parse(
        cls,
        proxy: str,
        host: Hosts,
        namespace: str | None,
        config: str | os.PathLike[str] | None,
        output: str | os.PathLike[str] | None,
        *,
        force: bool = False,
    ) -> "ExportOptions":
        hosts = parse_hosts(host, find_proxy(proxy).host_field)
        check_namespace(namespace)
        file = None if config is None else ConfigFile.read(config)
        if output is not None:
            ExportFile(output, file, force).check()
        return cls(proxy, hosts, namespace, file, output, force)


@dataclass(frozen=True, eq=False)
class Planned:
    """What an export needs of a plan."""

    problem: Problem
    """With the plan's replicas. Its aim is the lowest latency."""
    weights: dict[str, dict[str, float]]
    limits: tuple[LimitCheck, ...]

    def shares(self) -> Floats:
        """By replica. A pool's share is divided among its replicas."""
        application = self.problem.predictor.application
        shares = np.empty(len(application.replicas))
        for service, targets in application.names.targets.items():
            for name, members in targets.items():
                parts = proportions(application.shares, members)
                shares[list(members)] = np.multiply(parts, self.weights[service][name])
        return shares

    def services(self, options: ExportOptions) -> list[Service]:
        inputs, after = self.problem.inputs, self.problem.predictor.application
        before = inputs.model.predictor(inputs.method).application
        scaled = {before.names.service_of[one.members[0]] for one in inputs.ranges}
        services = recorded_services(before, after, self.shares(), scaled)
        field = find_proxy(options.proxy).host_field
        return placed(services, options.hosts, field, options.namespace)

    def needs_todays_weights(self, options: ExportOptions) -> bool:
        """Whether only counts are exported, while the plan has weights that no count can give."""
        has_counts_only = find_proxy(options.proxy).host_field == "workload"
        return has_counts_only and any(one.has_pod_weights for one in self.services(options))


def checked_export(plan: Planned, options: ExportOptions) -> Export:
    proxy, problem, services = find_proxy(options.proxy), plan.problem, plan.services(options)
    draft = proxy.edit(services, options.config) if options.config else proxy.write(services)
    rounded = Rounder(problem, plan.shares(), draft.splits).best()
    limits = tuple(
        replace(check, recommended=figure, holds=figure <= check.limit)
        for check, figure in zip(plan.limits, rounded.figures.tolist(), strict=True)
    )
    left_out = [one.name for one in services if one.is_reweighted and one.name not in draft.splits]
    if rounded.full:
        raise LimitError(_overflow(rounded))
    if draft.splits and not rounded.holds:
        raise LimitError(_refusal(options.proxy, draft, limits, left_out))
    if not rounded.holds and (by_pod := [one.name for one in services if one.has_pod_weights]):
        raise LimitError(
            f"Nothing is exported: with these counts alone, {_figures(limits)}. The plan also "
            f"weights single pods of {listing(by_pod)}, which Kubernetes cannot. Plan counts alone "
            f"with {option('max_change', 0)}."
        )
    if not rounded.holds and problem.inputs.max_change is None:
        raise LimitError(
            f"Nothing is exported: with these counts alone, {_figures(limits)}. Plan counts alone "
            f"with {option('max_change', 0)}. Or, if you will export the weights of "
            f"{listing(left_out)} too, say how far they may move, as with "
            f"{option('max_change', 1)}."
        )

    summary = _summary(problem, draft, limits)
    warnings = [*draft.warnings, *_warnings(services, draft, rounded, left_out), *draft.reminders]
    if changes := problem.predictor.application.changes:
        warnings.insert(0, f"The limit also needs changes that this lacks: {listing(changes)}.")
    if not rounded.holds:
        warnings.insert(
            0,
            f"These counts alone miss the limit. Export the weights of {listing(left_out)} too, or "
            f"plan counts alone with {option('max_change', 0)}.",
        )
    text = draft.text(rounded.weights)
    if not options.config:
        text = seal(comment([summary]) + text)
    export = Export(text)
    export.commands = tuple(draft.commands(rounded.weights))
    export.proxy, export.limits, export.replica_counts = options.proxy, limits, draft.counts
    export.weights = {
        service: dict(zip(_names(split.targets), rounded.weights[service], strict=True))
        for service, split in draft.splits.items()
    }
    export.balancers = {service: split.algorithm for service, split in draft.splits.items()}
    export.summary, export.warnings = summary, tuple(dict.fromkeys(warnings))
    export._encoding = options.config.encoding if options.config else "utf-8"
    if options.output is not None:
        ExportFile(options.output, options.config, options.force).write(
            bytes(export), lambda other: proxy.edit(services, other).text(rounded.weights) == text
        )
    return export


def _names(targets: tuple[Target, ...]) -> list[str]:
    """That of its pool where a target is one, and else that of its first replica."""
    pools = [agreed(one.pool for one in target) for target in targets]
    return [
        pool if pool and pools.count(pool) == 1 else target[0].name
        for pool, target in zip(pools, targets, strict=True)
    ]


def _figures(limits: tuple[LimitCheck, ...]) -> str:
    return "; ".join(
        f"{one.name} is "
        + ("unbounded" if math.isinf(one.recommended) else format_figure(one.name, one.recommended))
        + f" against a limit of {format_figure(one.name, one.limit)}"
        for one in limits
    )


def _algorithms(draft: Draft) -> str:
    names = {name for one in draft.splits.values() for name in (one.algorithm, one.alternative)}
    return " and ".join(sorted(names - {""}))


def _summary(problem: Problem, draft: Draft, limits: tuple[LimitCheck, ...]) -> str:
    is_simulated, confidence = problem.predictor.is_simulated, problem.surrogate.confidence
    method = "Checked in simulation" if is_simulated else "By the fluid model"
    setting = "these weights" if draft.splits else "these counts and today's weights"
    if draft.splits and is_simulated:  # the fluid model has no order of turns
        setting += f" and {_algorithms(draft)} balancing"
    level = f" at {confidence:.0%} confidence" if confidence else ""
    return (
        f"{method}, at {problem.rate:.4g} requests a second with {setting}: "
        f"{_figures(limits)}{level}."
    )


def _refusal(proxy: str, draft: Draft, limits: tuple[LimitCheck, ...], left_out: list[str]) -> str:
    missed = tuple(one for one in limits if not one.holds)
    text = (
        f"Nothing is exported: no weights that {proxy} takes were found to meet the limit under "
        f"{_algorithms(draft)} balancing. With the closest, {_figures(missed)}. "
    )
    if left_out:
        text += f"The plan also needs new weights for {listing(left_out)}, which this cannot set. "
    text += f"Add replicas with {option('scale')}, or relax the limit."
    if any(split.algorithm == "random" for split in draft.splits.values()):
        text += f" A plan made with {option('balancer', 'random')} allows for this proxy."
    return " ".join([text, *draft.warnings])


def _overflow(rounded: Rounded) -> str:
    servers = listing(f"{name} ({limit})" for name, limit in rounded.full.items())
    return (
        f"Nothing is exported: requests would often find {servers} at the limit on connections "
        "(`maxconn` or `max_conns`). The proxy then sends them elsewhere, whatever the weights. "
        f"Raise that limit, or add replicas with {option('scale')}."
    )


def _warnings(
    services: list[Service], draft: Draft, rounded: Rounded, left_out: list[str]
) -> list[str]:
    warnings = []
    if left_out and rounded.holds:
        warnings.append(
            f"This does not set the plan's weights for {listing(left_out)}. The limit holds "
            "without them, but the cost may differ."
        )
    if rounded.departure > _WORTH_A_WARNING:
        warnings.append(
            f"These weights send {rounded.departure:.0%} of a service's traffic elsewhere than the "
            "plan, to meet the limit with this proxy. The cost may differ."
        )
    if draft.splits and (resized := [one.name for one in services if one.is_resized]):
        warnings.append(
            f"The limit also needs the plan's replica counts for {listing(resized)}. Scale up, "
            "wait for readiness, set these weights, and only then scale down."
        )
    for service in services:
        split = draft.splits.get(service.name)
        follows_load = split and split.algorithm not in ("random", "round-robin")
        if split and follows_load and not split.alternative and service.is_reweighted:
            warnings.append(
                f"The balancer of {service.name} follows the load, so traffic will not split as "
                "its weights say."
            )
    return warnings
