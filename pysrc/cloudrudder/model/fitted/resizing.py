"""Other replica counts. A new replica is a copy of one that exists, with its work and its links."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, product, repeat

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import InputError, option
from cloudrudder.model.application.call_tree import Application, Compute
from cloudrudder.model.application.names import Members
from cloudrudder.model.application.replica import Replica
from cloudrudder.model.application.what_if import proportions
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.units import parse_count

MOST_REPLICAS = 2000
"""In one service."""


def ladder(
    application: Application, members: Members, capacities: Floats, prices: Floats | None = None
) -> Iterator[int]:
    """The replicas to keep, and then those to copy, in order. The first n serve a count of n.

    A count does not choose which replica goes, so those that would be missed most go first. A
    middling one is copied. Pools stay in proportion, unless prices differ: then the kind with the
    most capacity for its price is preferred.
    """
    replicas, kinds = application.replicas, defaultdict[object, list[int]](list)
    by_price = prices is not None and len(set(prices[list(members)].tolist())) > 1
    for member in sorted(members, key=lambda member: -capacities[member]):
        kind = prices[member] if prices is not None and by_price else replicas[member].pool
        kinds[kind].append(member)

    def middling(group: list[int]) -> int:
        usual = [member for member in group if not replicas[member].is_odd] or group
        return usual[len(usual) // 2]

    groups = list(kinds.values())
    if prices is not None and by_price:
        groups.sort(key=lambda group: prices[group[0]] / capacities[middling(group)])
    kept = [most_missed_first(application, group, capacities)[::-1] for group in groups]
    if by_price:
        yield from chain(*kept, repeat(middling(groups[0])))
    taken = [0] * len(groups)
    while True:
        i = min(range(len(groups)), key=lambda i: taken[i] / len(groups[i]))
        yield kept[i][taken[i]] if taken[i] < len(groups[i]) else middling(groups[i])
        taken[i] += 1


def most_missed_first(
    application: Application, members: Sequence[int], capacities: Floats
) -> list[int]:
    """The order of losses that leaves the slowest and busiest replicas with the traffic."""
    left = np.array(members)
    cores = np.minimum([application.replicas[member].cores for member in members], 1e3)
    shares = np.take(application.shares, left) + 1e-3 / len(left)
    room = capacities[left] / capacities[left].max()
    # A replica's part of the waiting: its share, times its work, times its utilisation squared.
    waiting = shares * (cores / room) * (shares / room) ** 2
    order = []
    while len(left) > 1:
        without = (waiting.sum() - waiting) / (shares.sum() - shares) ** 3
        # Of equal replicas the last goes, so that copies go before their originals.
        worst = np.flatnonzero(without >= (1 - 1e-9) * without.max())[-1]
        order.append(int(left[worst]))
        left, shares, waiting = (np.delete(one, worst) for one in (left, shares, waiting))
    return [*order, int(left[0])]


def resolve_copies(
    application: Application, capacities: Floats, replicas: Mapping[str, int]
) -> list[int]:
    """How many of each replica `--replicas` asks for."""
    names, copies = application.names, [1] * len(application.replicas)
    named: set[int] = set()
    for name, value in replicas.items():
        place = option("replicas", key=name)
        members, count = names.members(name, place), parse_count(value, place, 0, MOST_REPLICAS)
        if named & set(members):
            raise InputError(f"{place}: some of its replicas have a count already. Give just one.")
        named |= set(members)
        chosen = Counter(islice(ladder(application, members, capacities), count))
        for member in members:
            copies[member] = chosen[member]
    for service, members in names.services.items():
        if not any(copies[member] for member in members):
            raise InputError(
                f"{option('replicas')}: {service} would have no replica. Keep at least one."
            )
    return copies


def require_resizable(estimate: Estimate) -> None:
    if estimate.correction:
        raise InputError(
            "A learned correction holds only for the replicas that it was trained on, so they "
            f"cannot change. Use a model fitted without {option('correct', True)}, or "
            "Model.replace(correct=False)."
        )


def resized(estimate: Estimate, copies: Sequence[int]) -> Estimate:
    """With `copies[i]` of replica i. The copies of `b2` are named `b2+1`, `b2+2` and so on."""
    if all(count == 1 for count in copies):
        return estimate
    require_resizable(estimate)
    application, recording, draws = estimate.application, estimate.recording, estimate.draws
    origins = np.repeat(np.arange(len(copies)), copies)
    if recording:
        utilization = tuple(recording.utilization[origin] for origin in origins)
        recording = replace(recording, utilization=utilization)
    return replace(
        estimate,
        application=_resized_application(application, copies, is_fitted=recording is not None),
        recording=recording,
        draws=None if draws is None else draws[:, :, origins],
    )


def copies_in(resized: Application, *, of: Application) -> list[int]:
    """How many it has of each replica. A copy follows its original, under a new name."""
    positions = {(one.service, one.name): i for i, one in enumerate(of.replicas)}
    copies, original = [0] * len(positions), 0
    for replica in resized.replicas:
        original = positions.get((replica.service, replica.name), original)
        copies[original] += 1
    return copies


def _resized_application(
    application: Application, copies: Sequence[int], *, is_fitted: bool
) -> Application:
    taken = {(replica.service, replica.name) for replica in application.replicas}
    names: dict[tuple[str, str | None], Sequence[str | None]] = {
        (service, None): [None] for service in application.names.services
    }
    replicas: list[Replica] = []
    for replica, count, weight in zip(
        application.replicas, copies, _weights(application, copies), strict=True
    ):
        further = (f"{replica.name}+{n}" for n in range(1, count + len(taken)))
        unused = (name for name in further if (replica.service, name) not in taken)
        own = list(islice(chain([replica.name], unused), count))
        names[replica.service, replica.name] = own
        # A copy joins its original's subset and Deployment, but has no address yet.
        copy = replace(replica, where=replace(replica.where, address="", server="", node=""))
        if is_fitted:  # a scheduler finds it room, whereas an author's replicas stay where written
            copy = replace(copy, node="")
        replicas += [
            replace(replica if name == replica.name else copy, name=name, weight=weight)
            for name in own
        ]

    def copied(service: str, step: Compute) -> Compute:
        pairs = step.by_replica.items()
        by_replica = {str(new): work for old, work in pairs for new in names[service, old]}
        return replace(step, by_replica=by_replica)

    links = tuple(
        replace(link, caller=(link.caller[0], caller), callee=(link.callee[0], callee))
        for link in application.links
        for caller, callee in product(names[link.caller], names[link.callee])
    )
    return replace(application.with_computes(copied), replicas=tuple(replicas), links=links)


def shares_with(application: Application, copies: Sequence[int]) -> Floats:
    """By replica: the part of its service's traffic that all of its copies get."""
    weights = np.multiply(_weights(application, copies), copies)
    service = np.unique(application.names.service_of, return_inverse=True)[1]
    return np.asarray(weights / np.bincount(service, weights)[service])


def _weights(application: Application, copies: Sequence[int]) -> list[float]:
    """Of each copy: its original's. A pool keeps its total, as it does behind Istio."""
    weights, shares = application.shares.copy(), application.shares
    for service, targets in application.names.targets.items():
        for members in targets.values():
            kept = tuple(member for member in members if copies[member])
            if kept and application.replicas[kept[0]].pool:
                parts, total = proportions(shares, kept), sum(shares[member] for member in members)
                scale = total / sum(part * copies[m] for m, part in zip(kept, parts, strict=True))
                for member, part in zip(kept, parts, strict=True):
                    weights[member] = part * scale
        members = application.names.services[service]
        if not any(weights[member] * copies[member] for member in members):
            for member in members:
                weights[member] = 1.0
    return weights
