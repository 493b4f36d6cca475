"""Where the traffic of failing members goes."""

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.control.entries import Members, Setting, Shares
from cloudrudder.control.fleet import Present
from cloudrudder.control.health import Health
from cloudrudder.control.observation import Observation, Served, given_to_fit
from cloudrudder.control.policy import merged
from cloudrudder.control.safeguards import floor_of
from cloudrudder.control.settings import Settings
from cloudrudder.errors import InputError, JuliaError
from cloudrudder.model.fit.fit import fit

_ROUNDING = 0.011
"""What whole weights can add to a share."""
_FULLEST = 0.7
"""The utilisation up to which healthy members take over requests that succeed where they are."""
_FURTHEST = 100
"""Times what is proven."""

_Capacities = dict[str, Floats]
"""By member, the share that would fill it: with the limits that are proven, and those known."""


def evacuated(
    shares: Shares, health: Health, seen: Observation, present: Present, settings: Settings
) -> Shares:
    """For the services in which a failing member has more than the floor, and another works."""
    moved: Shares = {}
    capacities = None
    for service, failing in health.failing.items():
        own, served = shares[service], seen.served[service]
        floor = floor_of(own, settings.safety)
        takers = [name for name in own if own[name] and name not in health.barred[service]]
        if not takers or all(own[name] <= floor + _ROUNDING for name in failing):
            continue
        if capacities is None:
            capacities = _capacities(seen, present, settings)
        down = present.weights[service].down
        working = {name: 0 if name in down else seen.working(service, name) for name in failing}
        known = trusted({n: one for n, one in capacities.get(service, {}).items() if n in takers})
        new = spread(own, working, floor, _of_takers(takers, known, served))
        if any(new[name] < own[name] - _ROUNDING for name in failing):
            moved[service] = new
    return moved


def spread(
    own: dict[str, float], working: dict[str, float], floor: float, capacity: dict[str, float]
) -> dict[str, float]:
    """One service's new shares.

    Args:
        own: Its shares now.
        working: By failing member, the part of its requests that succeed.
        floor: What a failing member keeps.
        capacity: By member that may gain, the share that would fill it.
    """
    least = np.array([min(own[name], floor) for name in working])
    before, capacities = (np.array([one[name] for name in capacity]) for one in (own, capacity))
    freed = sum(own[name] for name in working) - least.sum()
    # A member that fails for overload still serves many. Moving those would only move the overload.
    useful = np.maximum(np.array([own[name] * part for name, part in working.items()]) - least, 0)
    room = np.maximum(_FULLEST * capacities - before, 0).sum()
    staying = np.clip(freed - room, 0, useful.sum())
    kept = least + useful * (staying / useful.sum() if staying else 0)
    after = _filled(before, capacities, before.sum() + freed - staying)
    return own | dict(zip([*working, *capacity], [*kept.tolist(), *after.tolist()], strict=True))


def _filled(shares: Floats, capacities: Floats, total: float) -> Floats:
    """The least busy are raised to one common utilisation, until the shares sum to `total`."""
    levels = np.append(np.sort(shares / capacities), total / capacities.min())
    sums = np.maximum(shares, levels[:, None] * capacities).sum(axis=1)
    return np.asarray(np.maximum(shares, np.interp(total, sums, levels) * capacities))


def _capacities(seen: Observation, present: Present, settings: Settings) -> dict[str, _Capacities]:
    """By service. Empty if the window cannot be fitted."""
    try:
        given = given_to_fit(settings, seen.names, present.names)
        predictor = fit([seen.spans], method="fluid", **given).predictor("fluid")
    except (InputError, JuliaError):
        return {}
    by_replica = np.array([predictor.cautious.capacities, predictor.capacities])
    by_replica /= predictor.application.rate
    return {
        service: {name: by_replica[:, list(members)].sum(axis=1) for name, members in own.items()}
        for service, own in predictor.application.names.targets.items()
    }


def trusted(capacities: _Capacities) -> dict[str, float]:
    """What is proven, if that has room for all. Else as little more as needed, up to what is known.

    A member that has shown only two requests at once may have just two workers. But that doubt must
    not push traffic onto one that is known to be full.
    """
    if not capacities:
        return {}
    proven, known = np.array(list(capacities.values())).T
    stretched = np.minimum(proven * np.geomspace(1, _FURTHEST, 50)[:, None], known)
    has_room = _FULLEST * stretched.sum(axis=1) >= 1
    chosen = stretched[has_room.argmax() if has_room.any() else -1]
    return dict(zip(capacities, chosen.tolist(), strict=True))


def _of_takers(
    takers: list[str], known: dict[str, float], served: dict[str, Served]
) -> dict[str, float]:
    """A replica of unknown capacity counts as the weakest known one, or else as ample."""
    replicas = {name: served[name].replicas if name in served else 1 for name in takers}
    weakest = min((known[name] / replicas[name] for name in takers if name in known), default=2)
    return {name: known.get(name, weakest * replicas[name]) for name in takers}


def restored(present: Setting, expected: Setting, failing: Members) -> Shares:
    """For the services in which something else has given a failing member more traffic.

    A member that is new, or that has been set to 0, stays as it is.
    """
    shares, now, wanted = {}, present.shares, expected.shares
    for service in failing.keys() & now.keys() & wanted.keys():
        own, earlier = now[service], wanted[service]
        names = [name for name in failing[service] if own.get(name) and name in earlier]
        if all(own[name] <= earlier[name] + _ROUNDING for name in names):
            continue
        new = merged(own, earlier, names) | {name: min(own[name], earlier[name]) for name in names}
        if others := sum(share for name, share in new.items() if name not in names):
            factor = (1 - sum(new[name] for name in names)) / others
            shares[service] = {n: s if n in names else factor * s for n, s in new.items()}
    return shares
