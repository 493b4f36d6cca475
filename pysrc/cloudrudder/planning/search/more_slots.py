"""Whether more workers or connections would do what more replicas do, or what no setting does."""

from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import listing, option
from cloudrudder.model.application.limits import GivenLimits, peers_with_clients
from cloudrudder.model.application.slots import MOST_SLOTS
from cloudrudder.model.application.what_if import balancer_weights
from cloudrudder.model.fitted.resizing import copies_in, resized
from cloudrudder.planning.search.problem import Outcome, Problem
from cloudrudder.planning.search.resources import Resource, can_lift, limiting, resources, users
from cloudrudder.planning.search.surrogate import Surrogate, margin_words

_MOST_DOUBLINGS = 10
Sizes = dict[tuple[str, str], int]
"""By an option's keyword and its name for the slots."""


@dataclass(frozen=True)
class MoreSlots:
    """Sizes with which a check met the limits, at the plan's confidence."""

    workers: dict[str, int]
    """As `Model.replace` takes them, and so are the next three."""
    connections: dict[str, int]
    replica_counts: dict[str, int]
    weights: dict[str, dict[str, float]]
    """The plan's, but today's in the services that no longer grow."""
    limited: tuple[float, ...]
    """The figure of each limit."""
    guessed_cores: tuple[str, ...]
    """The services that get more slots, and whose cores the recording did not show."""
    sentence: str


def with_more_slots(present: Problem, planned: Problem, best: Outcome) -> MoreSlots | None:
    """None if the plan needs no more replicas for want of slots, or if more slots will not do."""
    spared = _short_of_slots(present, planned)
    if not (spared or best.ratio > 1) or not can_lift(present.predictor):
        return None
    surrogate, shares = _without_growth(present, planned, best, spared)
    setting = surrogate.fluid.setting(present.rate, shares)
    raised: dict[tuple[str, str], Resource] = {}
    sizes: Sizes = {}
    for _ in range(_MOST_DOUBLINGS):
        if (larger := _sized(surrogate, sizes)).holds(setting):
            break
        cause = limiting(larger, setting)
        if not cause or cause.kind == "cores" or (cause.is_shared and not cause.is_unproven):
            return None
        raised.setdefault(key := (cause.keyword, cause.name), cause)
        sizes[key] = min(2 * int(cause.size), MOST_SLOTS)
    else:
        return None
    for key, cause in raised.items():
        too_few = int(cause.size)
        while sizes[key] - too_few > 1:
            middle = (too_few + sizes[key]) // 2
            if _sized(surrogate, sizes | {key: middle}).holds(setting):
                sizes[key] = middle
            else:
                too_few = middle
    if not sizes:
        return None

    application = surrogate.predictor.application
    busier = [application.replicas[i] for one in raised.values() for i in users(application, one)]
    guessed = tuple(dict.fromkeys(one.service for one in busier if one.is_guessed))
    workers, connections = _by_name(sizes, "workers"), _by_name(sizes, "connections")
    counts = {service: len(members) for service, members in application.names.services.items()}
    return MoreSlots(
        workers,
        connections,
        counts,
        balancer_weights(application, shares.tolist()),
        tuple(_sized(surrogate, sizes).check(setting).figures.tolist()),
        guessed,
        _sentence(surrogate, sizes, list(raised.values()), {s: counts[s] for s in spared}, guessed),
    )


def _short_of_slots(present: Problem, planned: Problem) -> list[str]:
    """The services that the plan grows, and that run out of slots before they do of cores."""
    before, after = (one.predictor.application.names for one in (present, planned))
    grown = {s for s, own in after.services.items() if len(own) > len(before.services[s])}
    if not grown:
        return []
    tightest: dict[str, str] = {}
    for one in resources(present.surrogate, present.setting(present.space.today)):
        if not one.is_shared:
            tightest.setdefault(one.service, one.kind)
    return [s for s in before.services if s in grown and tightest.get(s, "cores") != "cores"]


def _without_growth(
    present: Problem, planned: Problem, best: Outcome, services: list[str]
) -> tuple[Surrogate, Floats]:
    """The plan, with today's replicas and weights in these services. The shares are by replica."""
    before, after = present.predictor.application, planned.predictor.application
    shares = planned.space.shares(best.point)
    if not services:
        return planned.surrogate, shares
    is_spared = np.isin(before.names.service_of, services)
    copies = np.where(is_spared, 1, copies_in(after, of=before)).tolist()
    parts = [
        np.take(before.shares, own)
        if name in services
        else shares[list(after.names.services[name])]
        for name, own in before.names.services.items()
    ]
    predictor = present.predictor.like(resized(present.predictor.estimate, copies))
    return present.surrogate.on(predictor), np.concatenate(parts)


def _by_name(sizes: Sizes, keyword: str) -> dict[str, int]:
    return {name: size for (own, name), size in sizes.items() if own == keyword}


def _sized(surrogate: Surrogate, sizes: Sizes) -> Surrogate:
    """Just as the options would make it."""
    if not sizes:
        return surrogate
    predictor, application = surrogate.predictor, surrogate.predictor.application
    given = GivenLimits.resolve(
        application.names,
        peers_with_clients(application),
        workers=_by_name(sizes, "workers"),
        connections=_by_name(sizes, "connections"),
    )
    estimate = replace(predictor.estimate, application=given.applied_to(application))
    return surrogate.on(predictor.like(estimate))


def _sentence(
    surrogate: Surrogate,
    sizes: Sizes,
    raised: list[Resource],
    counts: dict[str, int],
    guessed: tuple[str, ...],
) -> str:
    keywords = dict.fromkeys(keyword for keyword, _ in sizes)
    flags = " and ".join(option(keyword, _by_name(sizes, keyword)) for keyword in keywords)
    aim, kept = "would close the gap", ""
    if counts:
        aim = "would do what more replicas do"
        kept = " and " + listing(f"today's {count} of {name}" for name, count in counts.items())
    level = margin_words(surrogate.confidence, " with {:.0%} confidence")
    method = "checked in simulation" if surrogate.is_simulated else "by the fluid model"
    text = f"More {' and '.join(keywords)} {aim}: "
    text += f"with {flags}{kept}, the limit holds{level}, {method}."
    if any(one.is_unproven for one in raised):
        text += " There may be so many already: the recording only showed no more in use."
    if guessed:
        cores = option("cores", dict.fromkeys(guessed, "N"))
        text += f" That counts on cores that are only a guess. Give them with {cores} to be sure."
    return text
