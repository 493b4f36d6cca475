"""The checks that come before any policy. Each gives its reason for not asking one."""

import math
import time

from cloudrudder.control.entries import Measured, Members, Shares, Window
from cloudrudder.control.fleet import Present
from cloudrudder.control.health import FEWEST_MISSED
from cloudrudder.control.observation import Observation, Served
from cloudrudder.control.settings import Safety, Settings
from cloudrudder.display import duration
from cloudrudder.errors import listing
from cloudrudder.planning.search.limits import format_figure, is_on_failures

_SIGMAS = 2.5
SAME_RATE = 0.1
"""Beyond this change in the rate, two windows say nothing of a step between them."""
_DEARER = 0.15
_WEIGHTED = ("random", "round-robin")


def staleness(seen: Observation, now: float, settings: Settings) -> str | None:
    age = now - seen.newest
    # HAProxy logs local time without a zone, which is read as UTC.
    age = min(age, age + time.localtime(now).tm_gmtoff, key=abs)
    if abs(age) <= (settings.safety.stale_after or max(settings.window, 10)):
        return None
    when = f"{duration(age)} old" if age > 0 else f"{duration(-age)} in the future"
    return f"The newest data is {when}. Check the exporters and the clocks, or `stale_after`."


def mismatch(seen: Observation, present: Present) -> str | None:
    """Whether the traces and the targets speak of the same things."""
    for service, weights in present.weights.items():
        if not seen.served.get(service):
            others = listing(name for name, own in seen.served.items() if own)
            return f"The data has no service {service!r}, only {others}. Check `service`."
        if unknown := seen.served[service].keys() - weights.values.keys():
            return (
                f"The data has {listing(sorted(unknown))} in {service}, but the target has "
                f"{listing(weights.values)}. Match them with `members`, `pool_by` or `group`."
            )
        if weights.algorithm not in _WEIGHTED:
            return (
                f"The balancer of {service} is {weights.algorithm}, which follows the load and not "
                "the weights. Use round robin."
            )
    return None


def floor_of(own: dict[str, float], safety: Safety) -> float:
    return min(safety.min_share, 0.5 / sum(share > 0 for share in own.values()))


def common_failure(
    seen: Observation, measured: Measured, shares: Shares, failing: Members, safety: Safety
) -> str | None:
    """Timeouts are late requests, which a step can cure, unless most requests time out."""
    traffic = seen.traffic
    quick = traffic.is_failed_entry.sum() / max(
        (traffic.is_entry | traffic.is_failed_entry).sum(), 1
    )
    explained = sum(shares[service][name] for service, own in failing.items() for name in own)
    if quick <= safety.max_errors + explained and measured.failed <= max(0.5, safety.max_errors):
        return None
    blame = "No member is fit to take more." if failing else "No single member is to blame."
    return (
        f"{measured.failed:.0%} of the requests failed, and their speed says nothing of the "
        f"latency. {blame}"
    )


def unknown_rate(seen: Observation) -> str | None:
    if seen.traffic.is_rate_known:
        return None
    return (
        "The traces do not say what part of the requests they hold, so the load is not known. "
        "Give that part as `sample_rate` in [source], or Prometheus as `metrics`."
    )


def thinness(measured: Measured, safety: Safety) -> str | None:
    if measured.requests < safety.min_requests:
        return (
            f"Only {measured.requests:,} requests came, and {safety.min_requests:,} are needed. "
            "Lengthen `window`, or lower `min_requests`."
        )
    return None


def split_error(seen: Observation, shares: Shares, failing: Members, safety: Safety) -> str | None:
    """A proxy may route around a failing member, so only the others are compared."""
    for service, own in shares.items():
        asked = {name: s for name, s in own.items() if name not in failing.get(service, ())}
        counts = {name: seen.served[service].get(name, Served()).requests for name in asked}
        total, whole = sum(counts.values()), sum(asked.values())
        if not (total and whole):
            return f"Every member of {service} is failing."
        for name, count in counts.items():
            wanted, got = asked[name] / whole, count / total
            noise = math.sqrt(wanted * (1 - wanted) / total)
            if abs(got - wanted) > max(safety.max_split_error, 4 * noise):
                return (
                    f"{name} got {got:.0%} of the requests to {service}, but its weight asks for "
                    f"{wanted:.0%}. Look for affinity, retries, other proxies or missing spans."
                )
    return None


def unready(present: Present) -> str | None:
    for name, count in present.counts.items():
        if count.ready != count.wanted:
            return f"{count.ready} of the {count.wanted} pods of {name} are ready."
    return None


def miscount(seen: Observation, present: Present) -> str | None:
    """Whether a replica in the traces is a pod. If not, a count means another capacity to each."""
    for name, count in present.counts.items():
        service, _, pool = name.partition("/")
        own = [one for member, one in seen.served[service].items() if pool in ("", member)]
        replicas, requests = sum(one.replicas for one in own), sum(one.requests for one in own)
        if replicas > count.ready:
            return (
                f"The data has {replicas} replicas of {name}, but {count.ready} pods are ready. "
                "Unless pods were replaced in this window, check that spans name their pod, and "
                "that no other workload has this service's name."
            )
        if replicas < count.ready and requests >= FEWEST_MISSED * count.ready:
            return (
                f"The data has only {replicas} of the {count.ready} ready pods of {name}. Check "
                "that each gets requests and exports spans that name it."
            )
    return None


def is_comparable(before: Measured, now: Measured) -> bool:
    return abs(now.rate - before.rate) <= SAME_RATE * before.rate


def worsening(step: Window, now: Measured, settings: Settings) -> str | None:
    """How the window after a step is worse than the one before it, beyond their noise."""
    before, limits = step.measured, {limit.label: limit.bound for limit in settings.limits}
    if before is None or not is_comparable(before, now):
        return None
    noise = math.sqrt(max(before.failed, now.failed) * 2 / max(now.requests, before.requests))
    if now.failed - before.failed > max(0.02, _SIGMAS * noise):
        return f"Failures rose from {before.failed:.1%} to {now.failed:.1%} of the requests."
    for label in now.latency.keys() & before.latency.keys():
        old, new = before.latency[label], now.latency[label]
        noise = math.hypot(before.noise[label], now.noise[label])
        # Coming closer to the limit is what a step is for, so only the excess counts.
        allowed = min(_SIGMAS * noise, math.log(1.5))
        if is_on_failures(label):
            allowed = _SIGMAS * now.noise[label]  # a few failures may well double by chance
        if new > max(old, limits[label]) * math.exp(allowed):
            was, came = (format_figure(label, value) for value in (old, new))
            return f"{label} rose from {was} to {came}, over its limit."
    fitted, predicted = step.decision.fitted, step.decision.predicted
    was_to_save = fitted and predicted and (predicted.cost or math.inf) < (fitted.cost or 0)
    was_inside = all(value <= limits.get(label, 0) for label, value in before.latency.items())
    if not (was_to_save and was_inside and before.cost and now.cost):
        return None
    if now.cost > (1 + _DEARER) * before.cost * max(now.rate / before.rate, 1):
        return f"The cost rose from {before.cost:.3g} to {now.cost:.3g}, and was to fall."
    return None
