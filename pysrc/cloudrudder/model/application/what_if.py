"""The rate, the weights and the balancers of a what-if question, as the user gives them."""

from collections.abc import Mapping, Sequence

from cloudrudder.errors import InputError, option, unknown_name
from cloudrudder.julia.extensions import Extension
from cloudrudder.julia.files import completed
from cloudrudder.model.application.balancer import Balancer
from cloudrudder.model.application.call_tree import Application, EndpointKey
from cloudrudder.model.application.names import Members, Names
from cloudrudder.traces.requests.entries import entry_name
from cloudrudder.units import parse_number

Rate = float | str | None
Mix = Mapping[str, float | str]
"""Rates by entry, or by a service for all of its entries. `*` is as a rate for the whole."""
Weights = Mapping[str, float | Mapping[str, float]]
"""By NAME, or nested by service as results give them."""
Balancers = str | Extension | Mapping[str, str | Extension] | None
"""One algorithm for all services, or by service with `*` for the rest."""


def resolve_rate(application: Application, rate: Rate) -> float:
    """Requests a second. `"2x"` is twice the application's own rate, and None is that rate."""
    if rate is None:
        return application.rate
    if _is_factor(rate):
        return application.rate * parse_number(str(rate).rstrip()[:-1], option("rate", rate))
    return parse_number(rate, option("rate"))


def _is_factor(rate: Rate) -> bool:
    return isinstance(rate, str) and rate.rstrip().endswith(("x", "X"))


def resolve_mix(application: Application, mix: Mix) -> dict[EndpointKey, float]:
    """The rate of each entry. Those not named keep theirs, unless `*` changes the whole."""
    before = {key: application.endpoints[key].rate for key in application.entries}
    named = {name: _entries_named(application, name) for name in mix if name != "*"}
    rates: dict[EndpointKey, float] = {}
    for name, keys in named.items():
        place, own = option("rate", key=name), sum(before[key] for key in keys)
        if rates.keys() & keys:
            raise InputError(f"{place}: one of its entries has a rate already. Give just one.")
        if _is_factor(mix[name]):
            factor = parse_number(str(mix[name]).rstrip()[:-1], place)
        else:
            factor = parse_number(mix[name], place) / own
        rates |= {key: factor * before[key] for key in keys}

    rest = {key: rate for key, rate in before.items() if key not in rates}
    factor = resolve_rate(application, whole := mix.get("*")) / application.rate
    if whole is not None and not rest:
        raise InputError(
            f"{option('rate', whole)}: every entry has a rate of its own already. Leave it out."
        )
    if whole is not None and not _is_factor(whole):
        factor = (factor * application.rate - sum(rates.values())) / sum(rest.values())
        if factor <= 0:
            raise InputError(
                f"{option('rate', whole)}: the entries that are named get "
                f"{sum(rates.values()):.4g} a second, which leaves the others none. Raise it."
            )
    return rates | {key: factor * rate for key, rate in rest.items()}


def _entries_named(application: Application, name: str) -> list[EndpointKey]:
    keys = application.entries
    found = [key for key in keys if name == entry_name(*key)] or [k for k in keys if name in k]
    if not found:
        known = (entry_name(*key) for key in keys)
        raise unknown_name(option("rate", key=name), "entry", name, known)
    return found


def resolve_balancers(
    names: Names, balancer: Balancers, before: Mapping[str, Balancer]
) -> dict[str, Balancer]:
    """`before`, with the algorithms that the user names."""
    named = dict(balancer) if isinstance(balancer, Mapping) else {"*": balancer} if balancer else {}
    if everywhere := named.pop("*", None):
        Balancer.named(everywhere, option("balancer"))
        named = {s: everywhere for s, own in names.services.items() if len(own) > 1} | named
    chosen = dict(before)
    for service, algorithm in named.items():
        if service not in names.services:
            raise unknown_name(option("balancer"), "service", service, names.services)
        old = before.get(service, Balancer())
        new = Balancer.named(algorithm, option("balancer", key=service), per_caller=old.per_caller)
        if new.extension:
            rule = completed(new.extension, "DispatchRule")
            new = Balancer.named(rule, option("balancer"), per_caller=old.per_caller)
        is_same = (new.algorithm, new.extension) == (old.algorithm, old.extension)
        chosen[service] = old if is_same else new
    return chosen


def resolve_shares(application: Application, weights: Weights | None) -> list[float]:
    """Each replica's share of its service. Services that are not named keep theirs."""
    if not weights:
        return application.shares
    names, shares = application.names, application.shares.copy()
    by_service: dict[str, list[tuple[Members, float]]] = {}
    for name, value in _flattened(weights):
        place = option("weights", key=name)
        members, weight = names.part(name, place), parse_number(value, place, zero=True)
        by_service.setdefault(names.service_of[members[0]], []).append((members, weight))

    for service, named in by_service.items():
        taken = [member for members, _ in named for member in members]
        total = sum(weight for _, weight in named)
        if len(set(taken)) < len(taken):
            raise InputError(
                f"{option('weights')}: a replica of {service} gets two weights. Give it one."
            )
        if len(taken) < len(names.services[service]):
            rest = tuple(member for member in names.services[service] if member not in taken)
            if total > 1 + 1e-9:
                raise InputError(
                    f"{option('weights')}: the weights of {service} add up to {total:g}, and some "
                    f"replicas have none ({names.labels[rest[0]]}). Name all, or give shares of at "
                    "most 1 in total."
                )
            named.append((rest, max(1 - total, 0.0)))
            total = 1.0
        if total == 0:
            raise InputError(
                f"{option('weights')}: all weights of {service} are 0. Give one some traffic."
            )
        for members, weight in named:
            if len(members) == 1:
                shares[members[0]] = weight / total
                continue
            for member, part in zip(members, proportions(application.shares, members), strict=True):
                shares[member] = part * weight / total
    return shares


def _flattened(weights: Weights) -> list[tuple[str, object]]:
    pairs: list[tuple[str, object]] = []
    for name, value in weights.items():
        if not isinstance(value, float) and isinstance(value, Mapping):
            pairs += [(f"{name}/{inner}", weight) for inner, weight in value.items()]
        else:
            pairs.append((name, value))
    return pairs


def proportions(shares: Sequence[float], members: Members) -> list[float]:
    """How these replicas split the traffic that they get together: evenly, if they get none."""
    total = sum(shares[member] for member in members)
    return [shares[member] / total if total > 0 else 1 / len(members) for member in members]


def balancer_weights(
    application: Application, shares: Sequence[float]
) -> dict[str, dict[str, float]]:
    """The shares by service, and by pool or replica."""
    return {
        service: {
            name: sum(shares[member] for member in members) for name, members in targets.items()
        }
        for service, targets in application.names.targets.items()
    }
